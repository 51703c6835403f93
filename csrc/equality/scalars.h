// When two numbers, two expressions or two equations are the same. Each throws Unsure if only SymPy can tell.
#pragma once

#include "equality/evaluate.h"

namespace fest::math {

// Exactly, or by the rule for rounding where either is one decimal.
bool scalars_equal(const Expr& gold, const Expr& given, Means& means);

// The sign of the constant by which the two differ, or 0 if there is none.
int proportion(const Expr& a, const Expr& b, Means& means);

// Whether a = 0 and b = 0 are one equation.
bool same_zeros(const Expr& a, const Expr& b, Means& means);

// Where a real constant lies, the infinities included.
std::optional<double> position_of(const Expr& scalar, Means& means);

}  // namespace fest::math
