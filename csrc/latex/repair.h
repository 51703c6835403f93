// Operators written without braces: x^(2), sqrt(2), \frac12, \sqrt2, 1/2.
#pragma once

#include <string>

namespace fest {

// Adds the braces where math-verify adds them, which is not always where LaTeX would.
void repair_operators(std::string& latex);

}  // namespace fest
