// When either side is a lone symbol, math-verify compares spellings and never values.
#include "compare/compare.h"

namespace fest {
namespace {

// Words are products of letters, so "abc" equals \text{abc}.
bool is_word(const Value& v) {
  return v->kind == Kind::Multiply && all_of(v->args, [](const Value& factor) {
           return factor->kind == Kind::Symbol || is_constant(factor, "E");
         });
}

std::string folded(const std::string& name) { return count_chars(name) > 1 ? lower(name) : name; }

// Whether `name` is how SymPy prints `other`.
Equal compare_with_print(const std::string& name, const Value& other) {
  if (other->kind == Kind::Rational) return equal_if(name == other->number.text());
  if (other->kind == Kind::Constant) return equal_if(name == other->name);
  if (other->kind == Kind::Infinity) return equal_if(name == (other->number.is_negative() ? "-oo" : "oo"));
  if (other->kind == Kind::Float) return contains(name, ".") ? Equal::Unknown : Equal::No;
  // Whatever else is printed with a space, a parenthesis or an operator.
  return name.find_first_of(" (*/-") == kNone ? Equal::No : Equal::Unknown;
}

}  // namespace

Equal compare_with_symbol(const Value& gold, const Value& given) {
  const bool gold_is_symbol = gold->kind == Kind::Symbol;
  const std::string& name = (gold_is_symbol ? gold : given)->name;
  const Value& other = gold_is_symbol ? given : gold;
  if (is_constant(other, "E")) return equal_if(name == "e");
  if (other->kind == Kind::Symbol) return equal_if(folded(name) == folded(other->name));
  if (!is_word(other)) return compare_with_print(name, other);
  std::string word;
  for (const Value& letter : other->args) word += letter->name;
  return equal_if(lower(name) == lower(word));
}

}  // namespace fest
