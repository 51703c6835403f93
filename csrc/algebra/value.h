// A parsed answer. It has the shape of the unevaluated SymPy tree that math-verify builds, because
// math-verify's verdict depends on the shape as well as on the value: 0.333333 equals 1/3, and 0.333333 + 0
// does not.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "algebra/rational.h"

namespace fest {

enum class Kind {
  // Scalars
  Rational,
  Float,      // `number` is the decimal as written, `size` its significant digits
  Infinity,   // `number` is its sign
  Hundredth,  // the percent sign, as a factor
  Constant,   // "pi", "E", "I" or "EulerGamma"
  Symbol,
  Add,
  Multiply,
  Power,
  Function,    // one with a known meaning: "sin", "log", "abs", "factorial", ...
  Call,        // f(x)
  Derivative,  // dy/dx, which SymPy works out as 0, since y is a symbol
  // The rest
  Relation,  // `name` is "=", "!=", "<", "<=", ">" or ">="
  Chain,     // of relations
  Tuple,
  Set,  // finite and not empty; `args` are as written, repeats included
  Interval,
  Union,
  Matrix,  // row by row; `size` columns
};

struct Node;
using Value = std::shared_ptr<const Node>;
using Values = std::vector<Value>;

struct Node {
  Kind kind;
  Values args = {};
  std::string name = {};
  Rational number = {};
  size_t size = 0;
  bool real = true;  // of a symbol. A lone "i" anywhere in an answer makes all its symbols different ones
  bool left_open = false, right_open = false;
  bool in_written_order = true;  // of a set
};

inline Value make(Node node) { return std::make_shared<const Node>(std::move(node)); }
inline Value rational(Rational number) { return make({Kind::Rational, {}, {}, std::move(number)}); }
inline Value constant(const char* name) { return make({Kind::Constant, {}, name}); }
Value symbol(std::string name, bool real);
Value number_from(Text literal);  // "12", "-1.5", "3E8"
Value percent_of(const Value& scalar);
Value negate(const Value& scalar);
Value add(const Value& a, const Value& b);
Value multiply(const Value& a, const Value& b);
Value power(const Value& base, const Value& exponent);
Value reciprocal(const Value& scalar);
Value function(Kind kind, std::string name, Values args);
Value relation(std::string name, const Value& left, const Value& right);
Value set_of(Values elements, bool in_written_order = true);

inline bool is_scalar(const Value& v) { return v->kind <= Kind::Derivative; }
inline bool is_number(const Value& v) { return v->kind <= Kind::Infinity; }
inline bool is_integer(const Value& v) { return v->kind == Kind::Rational && v->number.is_integer(); }
inline bool is_exactly(const Value& v, int n) { return v->kind == Kind::Rational && v->number == n; }
inline bool is_constant(const Value& v, Text name) { return v->kind == Kind::Constant && v->name == name; }
inline bool is_relation(const Value& v) { return v->kind == Kind::Relation || v->kind == Kind::Chain; }
inline bool is_set(const Value& v) { return v->kind >= Kind::Set && v->kind <= Kind::Union; }

inline bool is_percentage(const Value& v) {
  return v->kind == Kind::Multiply && v->args.size() == 2 && v->args[1]->kind == Kind::Hundredth;
}

template <typename Test>
bool all_of(const Values& values, Test test) {
  return std::all_of(values.begin(), values.end(), test);
}

template <typename Test>
bool any_of(const Values& values, Test test) {
  return std::any_of(values.begin(), values.end(), test);
}

template <typename Test>
bool any_part(const Value& value, Test test) {
  return test(value) || any_of(value->args, [&](const Value& arg) { return any_part(arg, test); });
}

inline bool has(const Value& value, Kind kind) {
  return any_part(value, [kind](const Value& part) { return part->kind == kind; });
}

Values symbols_in(const Value& value);  // each once
size_t size_of(const Value& value);     // in nodes

// The same tree, so that SymPy's == holds.
bool identical(const Value& a, const Value& b);

inline bool is_among(const Value& value, const Values& values) {
  return any_of(values, [&](const Value& other) { return identical(value, other); });
}

// Text that two trees share if they differ only in the order of terms and factors.
std::string unordered_key(const Value& value);

// math-verify's test of whether an equation's left side is a name for its right side.
bool is_made_of_symbols(const Value& value);

}  // namespace fest
