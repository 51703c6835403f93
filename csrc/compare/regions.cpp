// Unions of intervals and points, which math-verify compares as sets of real numbers.
#include "algebra/numeric.h"
#include "compare/compare.h"

namespace fest {
namespace {

struct Stretch {
  double low, high;
  bool low_open, high_open;
};
using Region = std::vector<Stretch>;

// The ends and points of both regions. Two that are close must be written alike, so that doubles order them.
class Landmarks {
 public:
  std::optional<double> add(const Value& end) {
    const auto position = position_on_line(end);
    if (!position) return {};
    for (const auto& [other_position, other] : seen_)
      if (!far_apart(*position, other_position, 1e-5) && !identical(end, other)) return {};
    seen_.emplace_back(*position, end);
    return position->value.real();
  }

  // Every finite landmark, and a point in each gap.
  std::vector<double> probes() const {
    std::vector<double> points = {-1e299, 1e299};
    for (const auto& [position, end] : seen_)
      if (end->kind != Kind::Infinity) points.push_back(position.value.real());
    std::sort(points.begin(), points.end());
    for (size_t i = points.size() - 1; i > 0; --i) points.push_back((points[i - 1] + points[i]) / 2);
    return points;
  }

 private:
  std::vector<std::pair<Estimate, Value>> seen_;
};

bool add_to(Region& region, const Value& set, Landmarks& landmarks) {
  if (set->kind == Kind::Union || set->kind == Kind::Set)
    return all_of(set->args, [&](const Value& part) {
      return (set->kind == Kind::Union || is_scalar(part)) && add_to(region, part, landmarks);
    });
  const bool interval = set->kind == Kind::Interval;
  const auto low = landmarks.add(interval ? set->args[0] : set),
             high = interval ? landmarks.add(set->args[1]) : low;
  if (!low || !high || set->kind == Kind::Infinity) return false;
  region.push_back({*low, *high, set->left_open, set->right_open});
  return true;
}

bool holds(const Region& region, double x) {
  return std::any_of(region.begin(), region.end(), [x](const Stretch& s) {
    return (s.low_open ? s.low < x : s.low <= x) && (s.high_open ? x < s.high : x <= s.high);
  });
}

}  // namespace

Equal compare_regions(const Value& gold, const Value& given) {
  if (gold->kind == Kind::Tuple || given->kind == Kind::Tuple) return Equal::No;
  // One element cannot fill an interval.
  for (const auto& [whole, other] : {std::pair(gold, given), std::pair(given, gold)})
    if (!is_set(other) && any_of(whole->args, [](const Value& part) { return part->kind == Kind::Interval; }))
      return Equal::No;
  Landmarks landmarks;
  Region a, b;
  if (!add_to(a, gold, landmarks) || !add_to(b, given, landmarks)) return Equal::Unknown;
  for (const double x : landmarks.probes())
    if (holds(a, x) != holds(b, x)) return Equal::No;
  const auto in_given = [&](const Value& x) { return is_among(x, given->args); };
  const bool reordered = gold->kind == given->kind && gold->args.size() == 2 && given->args.size() == 2 &&
                         all_of(gold->args, in_given) && !identical(gold->args[0], gold->args[1]);
  return reordered ? Equal::Yes : Equal::Unknown;
}

}  // namespace fest
