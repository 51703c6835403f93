// Exact evaluation of scalars that are fractions in disguise.
#pragma once

#include <optional>

#include "algebra/value.h"
#include "bounds.h"

namespace fest {

// Decimals count as the fractions that they spell. Nothing if it is not plainly rational, or is too long.
std::optional<Rational> exact_value(const Value& scalar, Budget& budget);

// What an operation on these two costs.
inline size_t cost_of(const Rational& a, const Rational& b) {
  return 20 + a.rough_digits() * b.rough_digits() / 4 + a.rough_digits() + b.rough_digits();
}

}  // namespace fest
