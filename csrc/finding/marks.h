// The places where a text marks something as its answer.
#pragma once

#include <vector>

#include "text.h"

namespace fest::math {

struct Mark {
  size_t begin, end;
  Text value;   // the formula, or failing that the words
  Text phrase;  // all that is said there, for a gold in words or an option
};
using Marks = std::vector<Mark>;

// Each is in the order of the text.
Marks boxes_in(Text text);                     // complete ones; of nested boxes, the inner
Marks tags_in(Text text, bool may_stay_open);  // as where "</answer>" is a stop string
Marks statements_in(Text text);                // the last few

// What the last sentence that has a formula concludes, unless it is unfinished, unsure or taken from
// `problem`. With it are any bare values just before it.
Marks closing_of(Text text, Text problem);

}  // namespace fest::math
