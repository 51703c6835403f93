// The verdict of "math" on what a response commits to.
#pragma once

#include "equality/evaluate.h"

namespace fest::math {

// Its texts are respelled already: see fest_fast/notation.py.
struct Claim {
  std::string gold, problem;
  std::vector<std::string> offers, boxes;  // as in a Commitment
  std::string phrase;                      // of the last offer
};

// Throws Unsure if only SymPy can tell, and Overrun if `means` do not suffice.
bool holds(const Claim& claim, Means& means);

}  // namespace fest::math
