// math-verify's comparison of two values. It is not symmetric.
#pragma once

#include "algebra/value.h"
#include "bounds.h"

namespace fest {

// Unknown is a value, not an exception, because one element that differs settles a tuple whatever the rest
// do.
enum class Equal { No, Yes, Unknown };

inline Equal equal_if(bool condition) { return condition ? Equal::Yes : Equal::No; }

Equal compare(const Value& gold, const Value& given, Budget& budget);

// The cases that `compare` hands on.
Equal compare_scalars(const Value& gold, const Value& given, Budget& budget);
Equal compare_with_symbol(const Value& gold, const Value& given);
Equal compare_relations(const Value& gold, const Value& given, Budget& budget);
Equal compare_collections(const Value& gold, const Value& given, Budget& budget);
Equal compare_regions(const Value& gold, const Value& given);

// Element by element, in order.
Equal compare_in_order(const Values& gold, const Values& given, Budget& budget);

// The values that an inequality in one symbol allows; null if it is not of a simple form.
Value solution_set(const Value& inequality);

// x = 1, or x = 1 + 1 = 2.
bool is_assignment(const Value& value);
const Value& right_side(const Value& relation);

}  // namespace fest
