#include "algebra/interval.h"

#include "algebra/numeric.h"
#include "bounds.h"

namespace fest {
namespace {

// SymPy refuses an interval whose ends it knows are not real, and can prove no order that fails at some
// point.
bool rises_somewhere(const Value& left, const Value& right) {
  const auto may_be_refused = [](const Value& part) {
    return !part->real || is_constant(part, "I") || part->kind == Kind::Hundredth;
  };
  if (any_part(left, may_be_refused) || any_part(right, may_be_refused)) return false;
  for (int sample = 0; sample < kSamplePoints; ++sample) {
    const auto end = [sample](const Value& v) {
      return is_number(v) ? position_on_line(v) : estimate(v, {sample});
    };
    const auto a = end(left), b = end(right);
    if (a && b && a->is_real() && b->is_real() && a->value.real() < b->value.real() && far_apart(*a, *b, 0))
      return true;
  }
  return false;
}

}  // namespace

Value infinity(int sign) { return make({Kind::Infinity, {}, {}, sign}); }

Value interval_or_pair(const Value& left, const Value& right, bool left_open, bool right_open) {
  if (rises_somewhere(left, right)) {
    Node interval{Kind::Interval, {left, right}};
    interval.left_open = left_open || left->kind == Kind::Infinity;
    interval.right_open = right_open || right->kind == Kind::Infinity;
    return make(std::move(interval));
  }
  const auto a = position_on_line(left), b = position_on_line(right);
  const bool falls = a && b && far_apart(*a, *b, 0);
  const bool level = left_open && a && identical(left, right) && (is_number(left) || !has(left, Kind::Float));
  if (left_open != right_open || !(falls || level))
    throw Unsure{"an interval whose ends have no clear order"};
  return make({Kind::Tuple, {left, right}});
}

}  // namespace fest
