// It accepts what math-verify's grammar accepts over the same tokens, and prefers the same readings: earlier
// choices first, and repeats as long as possible. Both matter, since "does not parse" sends math-verify on to
// its next candidate, and f(x) is a call where f(x + 1) is a product.
#include "latex/grammar.h"

namespace fest {
namespace {

using Op = Pattern::Op;
using T = Token;

// A pattern under construction: `a + b` is a sequence and `a | b` a choice.
struct Part {
  Grammar* grammar;
  size_t index;

  Part add(Pattern pattern) const {
    grammar->patterns.push_back(pattern);
    return {grammar, grammar->patterns.size() - 1};
  }
  Part operator+(Part next) const { return add({Op::Sequence, index, next.index}); }
  Part operator|(Part other) const { return add({Op::Choice, index, other.index}); }
  Part operator+(T token) const { return *this + add({Op::OneOf, 0, 0, Form::None, bit(token)}); }
  void define(Part body) const { grammar->patterns[index].left = body.index; }
};

class Builder {
 public:
  Grammar build() {
    define_scalars();
    const Part start = answer();
    grammar_.start = start.index;
    grammar_.patterns[start.index].follow = ~TokenSet{0};
    while (propagate()) continue;
    return grammar_;
  }

 private:
  Part add(Pattern pattern) { return Part{&grammar_, 0}.add(pattern); }
  template <typename... Tokens>
  Part any(Tokens... tokens) {
    return add({Op::OneOf, 0, 0, Form::None, (bit(tokens) | ...)});
  }
  Part rule(Form form = Form::None) { return add({Op::Rule, 0, grammar_.rules++, form}); }
  Part rule(Form form, Part body) {
    const Part result = rule(form);
    result.define(body);
    return result;
  }
  Part maybe(Part part) { return part | add({Op::Nothing}); }
  Part many(Part part) {
    const Part repeats = rule();
    repeats.define(maybe(part + repeats));
    return repeats;
  }
  Part list(Part item, Part separator) { return item + many(separator + item); }
  Part braced(Part inner) { return any(T::OpenBrace) + inner + T::CloseBrace; }
  Part round(Part inner) { return any(T::OpenParen) + inner + T::CloseParen; }
  Part square(Part inner) { return any(T::OpenBracket) + inner + T::CloseBracket; }
  Part word() { return any(T::Letter, T::Glyph, T::Accent); }
  Part equation() { return sum_ + any(T::Equals, T::Comparison) + sum_; }

  Part group() {
    return rule(Form::Group,
                round(sum_) | braced(sum_) | square(sum_) | (any(T::OpenSet) + sum_ + T::CloseSet) |
                    (any(T::Bar) + sum_ + T::Bar) | (any(T::OpenVert) + sum_ + T::CloseVert) |
                    (any(T::OpenAngle) + sum_ + T::CloseAngle) | (any(T::OpenFloor) + sum_ + T::CloseFloor) |
                    (any(T::OpenCeiling) + sum_ + T::CloseCeiling));
  }

  Part matrix() {
    const Part row = rule(Form::MatrixRow, list(sum_, any(T::NextColumn)));
    const Part rows = list(row, any(T::NextRow)) + maybe(any(T::NextRow));
    return rule(Form::Matrix,
                (any(T::BeginMatrix) + rows + T::EndMatrix) | (any(T::BeginArray) + rows + T::EndArray));
  }

  Part calculus(Part fraction) {
    const Part range = any(T::Underscore) + braced(equation());
    const Part series = any(T::Series) + ((range + superscript_) | (superscript_ + range)) + product_;
    const Part no_lower = any(T::Underscore) + T::OpenBrace + T::CloseBrace;
    const Part no_upper = any(T::Caret) + T::OpenBrace + T::CloseBrace;
    const Part ends = (subscript_ + superscript_) | (superscript_ + subscript_) | (no_lower + no_upper) |
                      (no_upper + no_lower);
    const Part integral =
        any(T::Integral) + maybe(ends) + ((maybe(sum_) + T::Differential) | fraction | sum_);
    const Part side = any(T::Caret) + braced(any(T::Plus, T::Minus));
    const Part approach = any(T::Letter, T::Glyph) + T::Arrow + sum_ + maybe(side);
    return rule(Form::Calculus,
                series | integral | (any(T::Limit) + T::Underscore + braced(approach) + product_));
  }

  Part functions(Part bare_argument) {
    const Part scripts = (maybe(subscript_) + maybe(superscript_)) | (superscript_ + subscript_);
    const Part known =
        rule(Form::Function, any(T::Function, T::Gamma) + scripts + (round(sum_) | bare_argument));
    const Part arguments =
        rule(Form::Arguments, atom_ | (sum_ + T::Comma + maybe(list(sum_, any(T::Comma)))));
    const Part enclosed = round(arguments) | square(arguments);
    const Part call =
        rule(Form::Call, word() + maybe(subscript_) + maybe(superscript_) + (enclosed | braced(enclosed)));
    const Part root = rule(Form::Root, any(T::Sqrt) + maybe(square(sum_)) + braced(sum_));
    return known | call | root | rule(Form::Exponential, any(T::SmallE) + maybe(superscript_));
  }

  Part factor(Part primary) {
    const Part raised = rule(Form::Power, primary + many(superscript_ + maybe(subscript_)));
    const Part bound = braced(sum_ | equation());
    const Part upper = any(T::Caret) + bound, lower = any(T::Underscore) + bound;
    const Part evaluation = rule(Form::Unsupported, any(T::Bar) + (upper | lower | (upper + lower)));
    return rule(Form::Postfix, raised + many(rule(Form::Suffix, any(T::Bang, T::Degree)) | evaluation));
  }

  void define_product(Part product, Part first_factor, Part later_factor) {
    const Part term = rule();
    term.define(rule(Form::Signed, any(T::Plus, T::Minus) + term) |
                rule(Form::Juxtaposition, first_factor + many(later_factor)));
    product.define(list(term, any(T::Times, T::Divide)));
  }

  void define_scalars() {
    subscript_.define(any(T::Underscore) + (atom_ | braced(list(sum_, any(T::Comma)))));
    superscript_.define(any(T::Caret) + (atom_ | braced(sum_)));
    name_.define(word() + maybe((superscript_ + subscript_) | (subscript_ + superscript_) | subscript_ |
                                superscript_));
    const Part single =
        any(T::Infinity, T::Percentage, T::Scientific, T::CapitalE, T::Differential, T::Gamma);
    atom_.define(name_ | rule(Form::Atom, (any(T::Number) + maybe(subscript_)) | single));

    const Part fraction = rule(Form::Fraction, any(T::Fraction) + braced(sum_) + braced(sum_));
    const Part binomial = rule(Form::Binomial, any(T::Binomial) + braced(sum_) + braced(sum_));
    const Part not_function = group() | atom_ | fraction | binomial | matrix();
    // The argument of \sin 2x \cos x stops at the next function.
    const Part bare_argument = rule(Form::Product);
    const Part any_factor = factor(functions(bare_argument) | calculus(fraction) | not_function);
    define_product(bare_argument, any_factor, factor(not_function));
    define_product(product_, any_factor, any_factor);
    sum_.define(list(product_, any(T::Plus, T::Minus)));
  }

  Part rows_of(Part element) {
    return rule(Form::Rows, list(rule(Form::Row, list(element, any(T::Comma))), any(T::Semicolon)));
  }

  Part answer() {
    const Part collection = rule();
    const Part not_relation = rule(Form::PlusMinus, maybe(sum_) + T::PlusMinus + sum_) | collection;
    const Part relation =
        rule(Form::Relation, list(sum_, any(T::Equals, T::Comparison, T::Approximately, T::In)));
    const Part rows = rows_of(not_relation | relation);
    collection.define(
        rule(Form::Interval, any(T::OpenParen, T::OpenMath, T::OpenBracket) + sum_ + T::Comma + sum_ +
                                 any(T::CloseParen, T::CloseMath, T::CloseBracket)) |
        rule(Form::NamedSet, any(T::NamedSet) | (any(T::OpenBrace) + T::CloseBrace)) |
        rule(Form::Tuple, round(rows) | square(rows) | (any(T::OpenMath) + rows + T::CloseMath)) |
        rule(Form::Set, braced(rows) | (any(T::OpenSet) + rows + T::CloseSet)));

    const Part assigns = rule(Form::Names, round(list(name_, any(T::Comma))) | name_) + any(T::Equals, T::In);
    const Part sets = rule(Form::Union), set_statement = rule();
    sets.define(list(round(sets) | collection, any(T::Union)));
    set_statement.define(rule(Form::Assignment, assigns + set_statement) | sets);
    return (rule(Form::Assignment, assigns + rows_of(not_relation | sum_)) + T::End) | (rows + T::End) |
           (set_statement + T::End);
  }

  // One round of working out what can start and follow each pattern. True if anything changed.
  bool propagate() {
    bool changed = false;
    const auto include = [&changed](TokenSet& set, TokenSet more) {
      changed |= (more & ~set) != 0;
      set |= more;
    };
    for (Pattern& pattern : grammar_.patterns) {
      Pattern &left = grammar_.patterns[pattern.left], &right = grammar_.patterns[pattern.right];
      bool can_be_empty = pattern.op == Op::Nothing;
      if (pattern.op == Op::Sequence) {
        can_be_empty = left.can_be_empty && right.can_be_empty;
        include(pattern.first, left.first | (left.can_be_empty ? right.first : 0));
        include(left.follow, right.first | (right.can_be_empty ? pattern.follow : 0));
        include(right.follow, pattern.follow);
      } else if (pattern.op == Op::Choice || pattern.op == Op::Rule) {
        for (Pattern* option : {&left, pattern.op == Op::Rule ? &left : &right}) {
          can_be_empty |= option->can_be_empty;
          include(pattern.first, option->first);
          include(option->follow, pattern.follow);
        }
      }
      changed |= can_be_empty != pattern.can_be_empty;
      pattern.can_be_empty = can_be_empty;
    }
    return changed;
  }

  Grammar grammar_;
  const Part sum_ = rule(Form::Sum), product_ = rule(Form::Product), atom_ = rule(), name_ = rule(Form::Name);
  const Part subscript_ = rule(Form::Subscript), superscript_ = rule(Form::Superscript);
};

}  // namespace

const Grammar& answer_grammar() {
  static const Grammar grammar = Builder().build();
  return grammar;
}

}  // namespace fest
