// math-verify's last resort for two relations: it solves each for its symbols and compares the solutions.
#pragma once

#include "algebra/value.h"
#include "bounds.h"

namespace fest {

constexpr double kBeyondRounding = 1e-4;  // far above the six places to which decimals are rounded

inline Value difference(const Value& relation) { return add(relation->args[0], negate(relation->args[1])); }

// Whether that comparison is sure to fail. The symbols must be real.
bool solutions_differ(const Value& gold, const Value& given, Budget& budget);

}  // namespace fest
