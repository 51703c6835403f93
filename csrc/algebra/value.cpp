#include "algebra/value.h"

#include "bounds.h"

namespace fest {
namespace {

constexpr size_t kFloatDigits = 15;  // SymPy's least precision

const Value& checked_scalar(const Value& value) {
  if (!is_scalar(value)) throw Unsure{"arithmetic on a matrix or a set"};
  return value;
}

Value flattened(Kind kind, const Value& a, const Value& b) {
  Node node{kind};
  for (const Value& side : {checked_scalar(a), checked_scalar(b)}) {
    if (side->kind == kind)
      node.args.insert(node.args.end(), side->args.begin(), side->args.end());
    else
      node.args.push_back(side);
  }
  return make(std::move(node));
}

bool same_head(const Node& a, const Node& b) {
  return a.kind == b.kind && a.name == b.name && a.number == b.number && a.size == b.size &&
         a.real == b.real && a.left_open == b.left_open && a.right_open == b.right_open;
}

// Each pair is compared once: twice would be exponential in the depth of nested sets.
bool same_elements(const Values& a, const Values& b) {
  std::vector<bool> found(b.size());
  for (const Value& element : a) {
    bool matched = false;
    for (size_t k = 0; k < b.size(); ++k)
      if (identical(element, b[k])) found[k] = matched = true;
    if (!matched) return false;
  }
  return std::find(found.begin(), found.end(), false) == found.end();
}

}  // namespace

Value symbol(std::string name, bool real) {
  Node node{Kind::Symbol, {}, std::move(name)};
  node.real = real;
  return make(std::move(node));
}

Value number_from(Text literal) {
  if (literal.size() > kMaxDigits) throw Unsure{"too many digits"};
  const bool negative = literal[0] == '-';
  const size_t whole_end = skip_digits(literal, negative);
  std::string digits(slice(literal, negative, whole_end));
  if (whole_end == literal.size()) return rational({negative, Natural::from_digits(digits), 1});

  const size_t mark = std::min(literal.find('E'), literal.size());
  if (mark > whole_end) digits += slice(literal, whole_end + 1, mark);
  int64_t exponent = -static_cast<int64_t>(digits.size() + negative - whole_end);
  if (literal.size() - mark > 5) throw Unsure{"too many digits"};
  if (mark < literal.size()) exponent += std::stoi(std::string(literal.substr(mark + 1)));
  const Rational number = Rational(negative, Natural::from_digits(digits), 1) * Rational(10).power(exponent);
  size_t precision = digits.size() - std::min(digits.find_first_not_of('0'), digits.size());
  if (mark == whole_end && number.is_integer()) precision = number.numerator().digits().size();
  return make({Kind::Float, {}, {}, number, std::max(precision, kFloatDigits)});
}

Value percent_of(const Value& scalar) {
  return make({Kind::Multiply, {checked_scalar(scalar), make({Kind::Hundredth})}});
}

Value negate(const Value& scalar) {
  if (!is_number(scalar)) return multiply(rational(-1), scalar);
  Node node = *scalar;
  node.number = -node.number;
  return make(std::move(node));
}

Value add(const Value& a, const Value& b) { return flattened(Kind::Add, a, b); }
Value multiply(const Value& a, const Value& b) { return flattened(Kind::Multiply, a, b); }
Value reciprocal(const Value& scalar) { return power(scalar, rational(-1)); }

Value power(const Value& base, const Value& exponent) {
  return make({Kind::Power, {checked_scalar(base), checked_scalar(exponent)}});
}

Value function(Kind kind, std::string name, Values args) {
  for (const Value& arg : args) checked_scalar(arg);
  return make({kind, std::move(args), std::move(name)});
}

Value relation(std::string name, const Value& left, const Value& right) {
  if (is_relation(left) || is_relation(right)) throw Unsure{"a relation inside a relation"};
  if (name != "=" && !(is_scalar(left) && is_scalar(right))) throw Unsure{"an inequality of matrices"};
  return make({Kind::Relation, {left, right}, std::move(name)});
}

Value set_of(Values elements, bool in_written_order) {
  for (const Value& element : elements)
    if (has(element, Kind::Matrix)) throw Unsure{"a set of matrices"};
  Node node{Kind::Set, std::move(elements)};
  node.in_written_order = in_written_order;
  return make(std::move(node));
}

Values symbols_in(const Value& value) {
  Values symbols;
  any_part(value, [&](const Value& part) {
    if (part->kind == Kind::Symbol && !is_among(part, symbols)) symbols.push_back(part);
    return false;
  });
  return symbols;
}

size_t size_of(const Value& value) {
  size_t size = 1;
  for (const Value& arg : value->args) size += size_of(arg);
  return size;
}

bool identical(const Value& a, const Value& b) {
  if (!same_head(*a, *b)) return false;
  if (a->kind == Kind::Set) return same_elements(a->args, b->args);
  return std::equal(a->args.begin(), a->args.end(), b->args.begin(), b->args.end(), identical);
}

std::string unordered_key(const Value& value) {
  std::vector<std::string> parts;
  for (const Value& arg : value->args) parts.push_back(unordered_key(arg));
  if (value->kind == Kind::Add || value->kind == Kind::Multiply) std::sort(parts.begin(), parts.end());
  // The name's length goes first, because a name may hold any character.
  std::string key = static_cast<char>('A' + static_cast<int>(value->kind)) +
                    std::to_string(value->name.size()) + (value->real ? ":" : "!") + value->name +
                    value->number.text() + "(";
  for (const std::string& part : parts) key += part;
  return key + ")";
}

bool is_made_of_symbols(const Value& value) {
  if (value->kind == Kind::Symbol) return true;
  if (value->kind == Kind::Derivative) return false;
  if (value->kind == Kind::Matrix || is_set(value)) throw Unsure{"an unusual left side"};
  // A number has no parts, so x/2 passes.
  if (value->kind == Kind::Power && is_exactly(value->args[1], -1)) {
    return value->args[0]->kind != Kind::Derivative && all_of(value->args[0]->args, is_made_of_symbols);
  }
  return !value->args.empty() && all_of(value->args, is_made_of_symbols);
}

}  // namespace fest
