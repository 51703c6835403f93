// Tells an answer from the problem's own expression, which has the right value and shows no work.
#pragma once

#include "equality/evaluate.h"

namespace fest::math {

// Of an answer that equals the gold.
bool is_copied(const Expr& given, const Expr& gold, Text problem, Means& means);

}  // namespace fest::math
