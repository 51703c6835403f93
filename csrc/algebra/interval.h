// What (a, b) and [a, b] mean to math-verify.
#pragma once

#include "algebra/value.h"

namespace fest {

// An interval; or a tuple, if the ends are in the wrong order for one.
Value interval_or_pair(const Value& left, const Value& right, bool left_open, bool right_open);

Value infinity(int sign);

}  // namespace fest
