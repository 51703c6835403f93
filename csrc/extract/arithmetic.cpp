#include "extract/arithmetic.h"

#include "bounds.h"

namespace fest {
namespace {

class Arithmetic {
 public:
  explicit Arithmetic(Text text) : text_(text) {}

  Value whole() {
    const Value value = sum();
    if (!value || peek() != '\0') return nullptr;
    // Python works this one out, and whether the result is then a plain number matters to the comparison.
    if (value == last_negation_) throw Unsure{"a negated expression"};
    return value;
  }

 private:
  char peek() {
    position_ = skip_spaces(text_, position_);
    return at(text_, position_);
  }

  bool take(char c) { return peek() == c && ++position_; }

  Value sum() {
    Value left = product();
    for (char sign; left && is_one_of(sign = peek(), "+-");) {
      ++position_;
      const Value right = product();
      if (!right) return nullptr;
      left = add(left, sign == '+' ? right : negate(right));
    }
    return left;
  }

  Value product() {
    Value left = signed_power();
    for (char operation; left && is_one_of(operation = peek(), "*/");) {
      ++position_;
      const Value right = signed_power();
      if (!right) return nullptr;
      left = multiply(left, operation == '*' ? right : reciprocal(right));
    }
    return left;
  }

  Value signed_power() {
    const Nested nested(depth_, kMaxNesting);
    if (take('+')) return signed_power();
    if (take('-')) {
      const Value operand = signed_power();
      if (!operand) return nullptr;
      return is_number(operand) ? negate(operand) : last_negation_ = negate(operand);
    }
    const Value base = primary();
    if (!base || !take('^')) return base;
    const Value exponent = signed_power();
    return exponent ? power(base, exponent) : nullptr;
  }

  Value primary() {
    if (take('(')) {
      if (peek() == ')') throw Unsure{"an empty tuple"};
      const Value inner = sum();
      return take(')') ? inner : nullptr;
    }
    const size_t begin = position_, whole_end = skip_digits(text_, begin);
    position_ = at(text_, whole_end) == '.' ? skip_digits(text_, whole_end + 1) : whole_end;
    const Text literal = slice(text_, begin, position_);
    if (literal.empty() || literal == ".") return nullptr;
    const bool octal = position_ == whole_end && literal[0] == '0' && literal.find_first_not_of('0') != kNone;
    return octal ? nullptr : number_from(literal);
  }

  Text text_;
  size_t position_ = 0;
  int depth_ = 0;
  Value last_negation_;
};

}  // namespace

Value parse_arithmetic(Text text) {
  if (contains(text, "×") || contains(text, "÷")) return nullptr;
  if (text.size() > kMaxTokens) throw Unsure{"long arithmetic"};
  if (text.find_first_not_of("0123456789.+-*/^() \t\n") != kNone || contains(text, "//"))
    throw Unsure{"unusual arithmetic"};

  std::string source(text);
  replace_all(source, "**", "^");
  return Arithmetic(source).whole();
}

}  // namespace fest
