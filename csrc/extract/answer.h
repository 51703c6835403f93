// What math-verify's `parse` gives for a text.
#pragma once

#include <string>

#include "algebra/value.h"
#include "bounds.h"
#include "text.h"

namespace fest {

struct Answer {
  Value value;                   // of the first candidate that parses; null if none does
  std::string text;              // of the first candidate of all. Equal texts are right whatever the values
  const char* unsure = nullptr;  // why `value` is not known, though `text` is
};

Answer extract_answer(Text text, Budget& budget);

}  // namespace fest
