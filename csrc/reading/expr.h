// What an answer means. Unlike algebra/value.h, it owes nothing to math-verify's reading.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "algebra/rational.h"

namespace fest::math {

enum class Kind {
  // Scalars
  Number,
  Infinity,  // `number` is its sign
  Constant,  // "pi", "e" or "i"
  Symbol,
  Sum,
  Product,
  Power,
  Function,  // one with a known meaning: "sin", "floor", "sum", ...
  Call,      // f(x)
  // The rest
  Quantity,  // a value, and its unit as `text`
  Words,
  Ratio,
  Relation,   // `text` has a sign between each two sides: = ~ (about) ! (unequal) < > l (at most) g e (in)
  Bracketed,  // a tuple or an interval; `text` is its two brackets
  Set,
  List,    // bare; `text` is what parts it: ",", ";" or "or"
  Matrix,  // its rows, each a List
  Union,
  Without,
};

struct Expr {
  Kind kind;
  std::string text = {};
  std::vector<Expr> args = {};
  Rational number = {};
  int digits = 0;  // the significant ones of a number that may be rounded; 0 if it is exact
  int place = 0;   // the power of ten of the last of them
};
using Exprs = std::vector<Expr>;

template <typename... Args>
Expr node(Kind kind, std::string text, Args... args) {
  Expr result{kind, std::move(text)};
  (result.args.push_back(std::move(args)), ...);
  return result;
}

inline Expr number(Rational value) { return {Kind::Number, {}, {}, std::move(value)}; }
inline Expr times(Expr a, Expr b) { return node(Kind::Product, "", std::move(a), std::move(b)); }
inline Expr raised(Expr a, Expr b) { return node(Kind::Power, "", std::move(a), std::move(b)); }
inline Expr over(Expr a, Expr b) { return times(std::move(a), raised(std::move(b), number(-1))); }
Expr negated(Expr scalar);
inline Expr minus(Expr a, Expr b) { return node(Kind::Sum, "", std::move(a), negated(std::move(b))); }

inline bool is_scalar(const Expr& x) { return x.kind <= Kind::Call; }
inline bool is_number(const Expr& x, int value) { return x.kind == Kind::Number && x.number == value; }
inline const Expr& without_unit(const Expr& x) { return x.kind == Kind::Quantity ? x.args[0] : x; }

template <typename Test>
bool any_part(const Expr& x, const Test& test) {
  return test(x) || std::any_of(x.args.begin(), x.args.end(), [&](auto& arg) { return any_part(arg, test); });
}

inline bool has(const Expr& x, Kind kind, Text text = {}) {
  return any_part(x,
                  [&](const Expr& part) { return part.kind == kind && (text.empty() || part.text == text); });
}

inline bool is_constant(const Expr& x) {
  return is_scalar(x) && !has(x, Kind::Symbol) && !has(x, Kind::Call);
}

// Whether it is what an answer is called, as the left side of x = 3, f(x) = 2x or |AB| = 5 is.
bool is_name(const Expr& x);

// Sums, integrals and limits have their own variable as their second argument.
bool binds_a_variable(const Expr& x);
void collect_symbols(const Expr& x, std::set<std::string>& names);
Expr substituted(const Expr& x, Text name, const Expr& value);

// The same for two that differ only in the order of terms and factors, or in a term 0 or a factor 1.
std::string shape_of(const Expr& x);

// [head, arguments...], as fest_fast/verifier/_sympy.py reads it.
std::string as_json(const Expr& scalar);

}  // namespace fest::math
