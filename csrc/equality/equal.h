// Whether an answer is the gold, as a mathematician would have it.
#pragma once

#include "equality/evaluate.h"

namespace fest::math {

// What the problem asks for, where that decides between two ways to compare.
struct Asked {
  bool order = false;
  bool percentage = false;
};

// Throws Unsure if only SymPy can tell, and `means` has no oracle.
bool equal(const Expr& gold, const Expr& given, const Asked& asked, Means& means);

// The result that a chain such as x = 2 + 3 = 5 comes to; anything else is its own.
const Expr& result_of(const Expr& x);

}  // namespace fest::math
