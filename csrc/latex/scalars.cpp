// Numbers, symbols, arithmetic and functions.
#include "algebra/exact.h"
#include "algebra/interval.h"
#include "algebra/numeric.h"
#include "latex/reader.h"

namespace fest {
namespace {

constexpr int64_t kMaxBinomial = 300;

const Syntax* child_of(const Syntax& node, Form form) {
  for (const Syntax& child : node.children)
    if (child.form == form) return &child;
  return nullptr;
}

Value quotient(const Value& top, const Value& bottom) {
  if (is_integer(top) && is_integer(bottom)) return rational(top->number / bottom->number);
  return multiply(top, reciprocal(bottom));
}

// SymPy works out e^x as it reads it, so we take only those that stay as they are.
Value exponential(const Value& exponent) {
  if (is_exactly(exponent, 1)) return constant("E");
  const bool may_change = any_part(exponent, [](const Value& part) {
    return is_constant(part, "I") || part->kind == Kind::Infinity || is_exactly(part, 0) ||
           (part->kind == Kind::Function && part->name == "log");
  });
  const bool has_float_term = exponent->kind == Kind::Float ||
                              (exponent->kind == Kind::Add && any_of(exponent->args, [](const Value& term) {
                                 return term->kind == Kind::Float;
                               }));
  if (may_change || has_float_term || !differ_somewhere(exponent, rational(0), 0) ||
      !differ_somewhere(exponent, rational(1), 0))
    throw Unsure{"an exponential that SymPy may work out"};
  return function(Kind::Function, "exp", {exponent});
}

// This too is worked out as it is read, unless the lower part has a symbol that the upper does not cancel.
Value binomial(const Value& top, const Value& bottom, Budget& budget) {
  if (is_integer(top) && is_integer(bottom)) {
    const int64_t n = top->number.small_integer().value_or(-1),
                  k = bottom->number.small_integer().value_or(-1);
    if (k < 0 || k > n || std::min(k, n - k) > kMaxBinomial) throw Unsure{"an unusual binomial"};
    Rational result = 1;
    for (int64_t i = 1; i <= std::min(k, n - k); ++i) {
      budget.spend(cost_of(result, n));
      result = result * (n - i + 1) / i;
    }
    return rational(result);
  }
  throw Unsure{"a symbolic binomial"};
}

// \text{(A)} is the symbol A, and \overline{AB} the symbol bar{AB}.
std::string accented_name(Text accent) {
  const size_t open = accent.find('{');
  std::string command(slice(accent, 1, open)), content(slice(accent, open + 1, accent.size() - 1));
  replace_all(content, " ", "");
  if (contains(command, "text") || contains(command, "mbox")) {
    replace_all(content, "(", "");
    replace_all(content, ")", "");
    if (content.empty() || content[0] == '\\' || strip(content).size() != content.size() ||
        contains(content, "\""))
      throw Unsure{"unusual text"};
    return content;
  }
  if (command == "overline") command = "bar";
  if (command == "overrightarrow") command = "vec";
  if (command == "widetilde") command = "tilde";
  if (contains(command, "math")) command = "math";
  return command + "{" + content + "}";
}

// Chinese and Japanese have no capitals, so lowering them needs no table.
bool can_lower(Text text) {
  for (size_t i = 0; i < text.size(); i = next_char(text, i))
    if (const char32_t c = code_point(text, i); c >= 0x80 && (c <= 0x3000 || c > 0x9FFF)) return false;
  return true;
}

}  // namespace

std::string Reader::text_between(size_t begin, size_t end) const {
  std::string text;
  for (size_t i = begin; i < end; ++i) text += lexemes_[i].text;
  return text;
}

// The value of the node's subscript or superscript; null if it has none.
Value Reader::script(const Syntax& node, Form which) {
  const Syntax* found = child_of(node, which);
  if (found && found->children.size() != 1) throw Unsure{"a list as a subscript"};
  return found ? value_of(found->children[0]) : nullptr;
}

Value Reader::arithmetic(const Syntax& node) {
  Value total = value_of(node.children[0]);
  for (size_t i = 1; i < node.children.size(); ++i) {
    const Value next = value_of(node.children[i]);
    budget_.spend(total->args.size());
    const Token operation = operator_before(node, i).token;
    if (operation == Token::Plus) total = add(total, next);
    if (operation == Token::Minus) total = add(total, negate(next));
    if (operation == Token::Times) total = multiply(total, next);
    if (operation == Token::Divide) total = quotient(total, next);
  }
  return total;
}

// An integer before a positive fraction makes a mixed number. Integers are fractions too, so "1 2" is 3.
Value Reader::juxtaposition(const Syntax& node) {
  Value rest = value_of(node.children.back());
  for (size_t i = node.children.size() - 1; i-- > 0;) {
    const Value factor = value_of(node.children[i]);
    budget_.spend(rest->args.size() + cost_of(factor->number, rest->number));
    if (is_integer(factor) && rest->kind == Kind::Rational && Rational(0) < rest->number)
      rest = rational(factor->number + (factor->number.is_negative() ? -rest->number : rest->number));
    else
      rest = multiply(factor, rest);
  }
  return rest;
}

// Degree signs, and subscripts after a power, are dropped.
Value Reader::with_suffixes(const Syntax& node) {
  if (node.children.size() > kMaxNesting) throw Unsure{"nested too deeply"};
  Value value = value_of(node.children[0]);
  for (size_t i = 1; i < node.children.size(); ++i) {
    const Syntax& suffix = node.children[i];
    if (suffix.form == Form::Unsupported) throw Unsure{"an evaluation bar"};
    if (suffix.form == Form::Superscript) value = power(value, value_of(suffix.children[0]));
    if (first_of(suffix).token == Token::Bang) value = function(Kind::Function, "factorial", {value});
  }
  return value;
}

Value Reader::group(const Syntax& node) {
  const Value inner = value_of(node.children[0]);
  const Token opener = first_of(node).token;
  if (opener == Token::OpenAngle) throw Unsure{"angle brackets"};
  if (opener == Token::Bar || opener == Token::OpenVert) return function(Kind::Function, "abs", {inner});
  if (opener == Token::OpenFloor) return function(Kind::Function, "floor", {inner});
  if (opener == Token::OpenCeiling) return function(Kind::Function, "ceiling", {inner});
  return inner;
}

Value Reader::fraction(const Syntax& node) {
  const Lexeme &top = lexemes_[node.begin + 2], &bottom = lexemes_[node.end - 2];
  const bool over_differential =
      bottom.token == Token::Differential && lexemes_[node.end - 3].token == Token::OpenBrace;
  if (!over_differential || top.text[0] != 'd')
    return quotient(value_of(node.children[0]), value_of(node.children[1]));
  const bool simple = top.token == Token::Differential && node.end - node.begin == 7;
  const Value varying = simple ? read(top.text.substr(1), real_, budget_, depth_) : nullptr;
  if (!varying || varying->kind != Kind::Symbol) throw Unsure{"an unusual derivative"};
  // Of a symbol by itself it is 1, not 0.
  if (lower(bottom.meaning) == varying->name) throw Unsure{"an unusual derivative"};
  return function(Kind::Derivative, {}, {varying, symbol(std::string(bottom.meaning), real_)});
}

Value Reader::known_function(const Syntax& node) {
  if (first_of(node).token == Token::Gamma) throw Unsure{"the gamma function"};
  std::string known(first_of(node).meaning);
  Values args = {value_of(node.children.back())};
  Value exponent = script(node, Form::Superscript);
  if (known == "log" || known == "ln") {
    const Value base = script(node, Form::Subscript);
    args.push_back(base ? base : known == "ln" ? constant("E") : rational(10));
    known = "log";
  }
  if (exponent && is_number(exponent) && exponent->number.is_zero())
    throw Unsure{"a function to the power 0"};
  if (exponent && exponent->kind == Kind::Float) throw Unsure{"a function to a decimal power"};
  if (exponent && is_exactly(exponent, -1) &&
      after_any(known, 0, {"sin", "cos", "tan", "csc", "sec", "cot"}) != kNone) {
    known = "a" + known;
    exponent = nullptr;
  }
  const Value result = function(Kind::Function, known, std::move(args));
  return exponent ? power(result, exponent) : result;
}

// The arguments are joined without their spaces, split at every comma, and parsed afresh.
Value Reader::call(const Syntax& node) {
  const Syntax *subscript = child_of(node, Form::Subscript), &arguments = node.children.back();
  const std::string text = text_between(arguments.begin, arguments.end);
  Values args;
  for (size_t begin = 0, end; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(',', begin), text.size());
    args.push_back(read(slice(text, begin, end), real_, budget_, depth_));
    if (!args.back()) throw Unsure{"an argument that does not parse"};
  }
  const Value result = function(
      Kind::Call, text_between(node.begin, subscript ? subscript->end : node.begin + 1), std::move(args));
  const Value exponent = script(node, Form::Superscript);
  return exponent ? power(result, exponent) : result;
}

Value Reader::name(const Syntax& node) {
  const Lexeme& word = first_of(node);
  if (word.text == "I") return constant("I");  // whatever scripts it has
  const Syntax* subscript = child_of(node, Form::Subscript);
  std::string text = word.token == Token::Accent ? accented_name(word.text)
                                                 : std::string(subscript ? strip(word.text) : word.meaning);
  if (text[0] == '\\') text.erase(0, 1);
  if (subscript) {
    const size_t braces = lexemes_[subscript->begin + 1].token == Token::OpenBrace;
    const std::string index(strip(text_between(subscript->begin + 1 + braces, subscript->end - braces)));
    text += index.size() > 1 ? "_{" + index + "}" : "_" + index;
  }
  if (!can_lower(text)) throw Unsure{"a name that is not ASCII"};
  text = lower(text);
  const Value value = text == "pi"      ? constant("pi")
                      : text == "gamma" ? constant("EulerGamma")
                                        : symbol(text, real_);
  const Value exponent = script(node, Form::Superscript);
  return exponent ? power(value, exponent) : value;
}

Value Reader::atom(const Syntax& node) {
  const Lexeme& lexeme = first_of(node);
  if (lexeme.token == Token::Infinity) return infinity(1);
  if (lexeme.token == Token::Percentage) return percent_of(number_from(lexeme.meaning));
  if (lexeme.token == Token::CapitalE) return symbol("e", real_);
  if (lexeme.token == Token::Differential) return symbol("d" + std::string(lexeme.meaning), real_);
  if (lexeme.token == Token::Gamma) return constant("EulerGamma");
  return number_from(lexeme.meaning);
}

Value Reader::scalar(const Syntax& node) {
  switch (node.form) {
    case Form::Sum:
    case Form::Product:
      return arithmetic(node);
    case Form::Signed:
      return first_of(node).token == Token::Plus ? value_of(node.children[0])
                                                 : negate(value_of(node.children[0]));
    case Form::Juxtaposition:
      return juxtaposition(node);
    case Form::Postfix:
    case Form::Power:
      return with_suffixes(node);
    case Form::Group:
      return group(node);
    case Form::Function:
      return known_function(node);
    case Form::Call:
      return call(node);
    case Form::Root: {
      const Value degree = node.children.size() == 2 ? value_of(node.children[0]) : rational(2);
      if (!is_integer(degree) && degree->kind != Kind::Symbol) throw Unsure{"an unusual root"};
      return power(value_of(node.children.back()),
                   is_integer(degree) ? quotient(rational(1), degree) : reciprocal(degree));
    }
    case Form::Exponential:
      return node.children.empty() ? constant("E") : exponential(script(node, Form::Superscript));
    case Form::Fraction:
      return fraction(node);
    case Form::Binomial:
      return binomial(value_of(node.children[0]), value_of(node.children[1]), budget_);
    case Form::Name:
      return name(node);
    case Form::Atom:
      return atom(node);
    default:
      throw Unsure{"a sum, an integral or a limit"};
  }
}

}  // namespace fest
