// Units at the end of an answer.
#pragma once

#include <string>

namespace fest {

// Drops a closing \text{...}, then up to two words that math-verify takes for units.
void drop_units(std::string& latex);

}  // namespace fest
