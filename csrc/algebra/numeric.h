// Floating-point evaluation with a bound on its error: enough to show that two things differ, never that they
// are equal.
#pragma once

#include <complex>
#include <optional>

#include "algebra/value.h"

namespace fest {

struct Estimate {
  std::complex<double> value;
  double error = 0;

  bool is_real() const { return value.imag() == 0; }
};

// At each sample point every symbol has a fixed arbitrary value, and every f(x) a fixed smooth meaning.
constexpr int kSamplePoints = 6;

struct Point {
  int sample = 0;
  const Node* pinned = nullptr;  // a symbol that takes `pinned_value` in place of its arbitrary one
  Estimate pinned_value = {};
};

// Nothing where the scalar is undefined, too large, or too near a pole, a jump or a branch cut.
std::optional<Estimate> estimate(const Value& scalar, const Point& point = {});

// Whether they differ by `margin` more than any rounding, ours or SymPy's, could explain.
bool far_apart(const Estimate& a, const Estimate& b, double margin);
bool differ_somewhere(const Value& a, const Value& b, double margin);

// The value of a real constant, infinities included.
std::optional<Estimate> position_on_line(const Value& scalar);

// Whether it is a power or a factorial of positive integers that is above 10^300.
bool is_astronomical(const Value& scalar);

}  // namespace fest
