// Parts of the real line, however they are written: intervals, inequalities, unions, sets with points left
// out.
#pragma once

#include "equality/evaluate.h"

namespace fest::math {

struct Stretch {
  Expr low, high;
  bool has_low, has_high;
};

struct Region {
  std::vector<Stretch> stretches;  // in order and apart, if their ends are numbers
  std::string variable = {};       // the shape of the one that it bounds, if it names one
};

// An inequality is a region only once it is solved for its variable.
std::optional<Region> region_of(const Expr& x, Means& means);

}  // namespace fest::math
