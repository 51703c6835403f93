// The words that can stand beside a number: units, and those that change its value.
#pragma once

#include <optional>
#include <string>

#include "text.h"

namespace fest::math {

// Whether `word` is one of `words`, which have a space between them.
bool is_among(Text word, Text words);

// The one symbol of a unit of measure, such as "m" for "metres"; empty for any other word.
Text measure_of(Text word);

// 1000 for "thousand"; 0 for a word that multiplies nothing.
int64_t multiplier_of(Text word);

// 12 for "twelve".
std::optional<int> number_named(Text word);

// Whether a number means something else with this word after it, as with "squared", "thirds" or "less".
bool changes_the_value(Text word);

// Whether letters written side by side are a word, rather than a product such as "abc" or "mgh".
bool reads_as_a_word(Text letters);

// A unit is its words with spaces between; "/" divides, and "^2" is a power.
bool units_agree(Text a, Text b);

}  // namespace fest::math
