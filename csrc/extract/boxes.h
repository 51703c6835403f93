// What \boxed{...} holds.
#pragma once

#include <string>

#include "text.h"

namespace fest {

enum class Merge {
  All,         // every box, as inside one pair of delimiters
  Neighbours,  // the last box, and those that run on into it
};

// The boxes' contents joined by commas, as math-verify reads them. Text without a box is returned whole.
std::string unbox(Text text, Merge merge);

}  // namespace fest
