// Arithmetic outside LaTeX, which math-verify reads as a Python expression.
#pragma once

#include "algebra/value.h"
#include "text.h"

namespace fest {

// Null if Python would refuse it.
Value parse_arithmetic(Text text);

}  // namespace fest
