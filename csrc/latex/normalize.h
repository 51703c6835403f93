// The rewriting that math-verify does before it parses LaTeX. The result is also compared as text, so it has
// to agree to the byte.
#pragma once

#include <string>

#include "bounds.h"

namespace fest {

std::string normalize(std::string latex, Budget& budget);

}  // namespace fest
