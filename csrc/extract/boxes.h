// What \boxed{...} holds.
#pragma once

#include <optional>
#include <string>

#include "text.h"

namespace fest {

enum class Merge {
  All,         // every box, as inside one pair of delimiters
  Neighbours,  // the last box, and those that run on into it
};

// The boxes' contents joined by commas, as math-verify reads them. Text without a box is returned whole.
std::string unbox(Text text, Merge merge);

// Of the boxes that close, the one that opens last, with its "\boxed{" and "}".
std::optional<Text> last_complete_box(Text text);

}  // namespace fest
