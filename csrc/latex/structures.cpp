// Lists, tuples, intervals, relations and matrices.
#include "algebra/interval.h"
#include "algebra/numeric.h"
#include "latex/reader.h"

namespace fest {
namespace {

constexpr int kMaxSyntaxDepth = 2 * kMaxNesting;
constexpr size_t kMaxLinks = 24;

Values flatten(const std::vector<Values>& rows) {
  Values all;
  for (const Values& row : rows) all.insert(all.end(), row.begin(), row.end());
  return all;
}

Value tuple_of(Values elements) {
  if (any_of(elements, [](const Value& v) { return v->kind == Kind::Matrix; }))
    throw Unsure{"a tuple of matrices"};
  return make({Kind::Tuple, std::move(elements)});
}

// SymPy merges links that say the same and drops a chain whose links contradict, and math-verify then fails
// in ways that we do not follow.
bool may_merge(const Value& a, const Value& b) {
  const auto alike = [](const Value& x, const Value& y) { return unordered_key(x) == unordered_key(y); };
  const auto opposite = [](const Value& x, const Value& y) { return !differ_somewhere(x, negate(y), 0); };
  const auto either_way = [&](auto test) {
    return (test(a->args[0], b->args[0]) && test(a->args[1], b->args[1])) ||
           (test(a->args[0], b->args[1]) && test(a->args[1], b->args[0]));
  };
  return either_way(alike) || either_way(opposite);
}

Value extend_chain(const Value& chain, const std::string& name, const Value& next) {
  Values links = chain->kind == Kind::Chain ? chain->args : Values{chain};
  const Value link = relation(name, links.back()->args[1], next);
  if (links.size() >= kMaxLinks || !all_of(links[0]->args, is_scalar) || !is_scalar(next))
    throw Unsure{"an unusual chain"};
  for (const Value& earlier : links)
    if ((links.size() == 1 || name != "=" || earlier->name != "=") && may_merge(earlier, link))
      throw Unsure{"a chain that repeats itself"};
  links.push_back(link);
  return make({Kind::Chain, std::move(links)});
}

}  // namespace

Values Reader::values_of(const std::vector<Syntax>& nodes) {
  Values values;
  for (const Syntax& node : nodes) values.push_back(value_of(node));
  return values;
}

// Semicolons part the rows, commas the elements, and a ± makes two elements.
std::vector<Values> Reader::rows(const Syntax& node) {
  std::vector<Values> result;
  for (const Syntax& row : node.children) {
    Values& elements = result.emplace_back();
    for (const Syntax& element : row.children) {
      if (element.form != Form::PlusMinus) {
        elements.push_back(value_of(element));
        continue;
      }
      const Value offset = value_of(element.children.back());
      if (!is_scalar(offset)) throw Unsure{"plus or minus a matrix"};
      const Value minus =
          offset->kind == Kind::Rational ? negate(offset) : make({Kind::Multiply, {rational(-1), offset}});
      if (element.children.size() == 1) {
        elements.insert(elements.end(), {minus, offset});
      } else {
        const Value centre = value_of(element.children[0]);
        for (const Value& term : {offset, minus}) elements.push_back(function(Kind::Add, {}, {centre, term}));
      }
    }
  }
  return result;
}

// Elements with no brackets around them.
Value Reader::listing(const Syntax& node) {
  const std::vector<Values> all_rows = rows(node);
  Values elements = flatten(all_rows);
  if (elements.size() == 1) return elements[0];
  if (all_rows.size() == 1 || all_rows.size() == elements.size()) return set_of(std::move(elements));
  Values tuples;
  for (const Values& row : all_rows) tuples.push_back(tuple_of(row));
  return set_of(std::move(tuples));
}

Value Reader::relations(const Syntax& node) {
  Value left = value_of(node.children[0]);
  for (size_t i = 1; i < node.children.size(); ++i) {
    const Value right = value_of(node.children[i]);
    const Lexeme& sign = operator_before(node, i);
    if (sign.token == Token::In) throw Unsure{"membership of a scalar"};
    if (sign.token == Token::Approximately) {
      // x ≈ 1.41 is 1.41, but √2 ≈ 1.41 is √2.
      if (!is_scalar(right)) throw Unsure{"an approximate matrix"};
      if (is_made_of_symbols(left)) left = right;
    } else {
      const std::string name(sign.meaning);
      budget_.spend(200 * (node.end - node.begin));
      left = is_relation(left) ? extend_chain(left, name, right) : relation(name, left, right);
    }
  }
  return left;
}

Value Reader::united(const Syntax& node) {
  Values parts;
  for (const Value& part : values_of(node.children)) {
    if (!is_set(part)) throw Unsure{"a union of something that is not a set"};
    if (part->kind == Kind::Union)
      parts.insert(parts.end(), part->args.begin(), part->args.end());
    else
      parts.push_back(part);
  }
  return make({Kind::Union, std::move(parts)});
}

Value Reader::matrix(const Syntax& node) {
  Node result{Kind::Matrix};
  result.size = node.children[0].children.size();
  for (const Syntax& row : node.children) {
    const Values cells = values_of(row.children);
    if (cells.size() != result.size || !all_of(cells, is_scalar)) throw Unsure{"a ragged matrix"};
    result.args.insert(result.args.end(), cells.begin(), cells.end());
  }
  return make(std::move(result));
}

Value Reader::value_of(const Syntax& node) {
  const Nested nested(depth_, kMaxSyntaxDepth);
  budget_.spend(20);
  switch (node.form) {
    case Form::Assignment:
      return relation("=", value_of(node.children[0]), value_of(node.children[1]));
    case Form::Names:
      return node.children.size() == 1 ? value_of(node.children[0]) : tuple_of(values_of(node.children));
    case Form::Rows:
      return listing(node);
    case Form::Relation:
      return relations(node);
    case Form::Union:
      return united(node);
    case Form::Interval:
      return interval_or_pair(value_of(node.children[0]), value_of(node.children[1]),
                              first_of(node).token != Token::OpenBracket,
                              lexemes_[node.end - 1].token != Token::CloseBracket);
    case Form::Tuple: {
      Values elements = flatten(rows(node.children[0]));
      return elements.size() == 1 ? elements[0] : tuple_of(std::move(elements));
    }
    case Form::Set:
      return set_of(flatten(rows(node.children[0])));
    case Form::NamedSet:
      if (first_of(node).meaning != "R") throw Unsure{"a named set"};
      return interval_or_pair(infinity(-1), infinity(1), true, true);
    case Form::Matrix:
      return matrix(node);
    default:
      return scalar(node);
  }
}

}  // namespace fest
