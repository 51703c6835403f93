// Proves two scalars equal by expanding both into one fraction of polynomials.
#pragma once

#include "algebra/value.h"
#include "bounds.h"

namespace fest {

// It knows only the rules that SymPy's simplify is sure to apply too: expansion, common denominators, and
// roots of small numbers. Any other function is a new variable. False means "not shown".
bool equal_when_expanded(const Value& a, const Value& b, Budget& budget);

}  // namespace fest
