// From normalised LaTeX to a value.
#pragma once

#include "algebra/value.h"
#include "bounds.h"

namespace fest {

// Null if math-verify is sure to fail on it.
Value parse_latex(Text latex, Budget& budget);

}  // namespace fest
