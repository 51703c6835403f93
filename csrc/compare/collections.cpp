// Sets, tuples and intervals. (1, 2) is read as an interval and (2, 1) as a tuple, so an open interval also
// stands for a pair; and anything else is a set of one.
#include "algebra/numeric.h"
#include "compare/compare.h"

namespace fest {
namespace {

bool is_pair(const Value& v) { return v->kind == Kind::Interval && v->left_open && v->right_open; }
bool is_sequence(const Value& v) { return v->kind == Kind::Tuple || is_pair(v); }

Values distinct(const Values& elements, Budget& budget) {
  Values kept;
  for (const Value& element : elements) {
    budget.spend(kept.size() * size_of(element));
    if (!is_among(element, kept)) kept.push_back(element);
  }
  return kept;
}

// Sets are also compared by value, where the spelling of a lone symbol does not count: {x} is {x + 0}.
bool may_hide_a_symbol(const Value& a, const Value& b) {
  if (is_scalar(a) && is_scalar(b))
    return (a->kind == Kind::Symbol) != (b->kind == Kind::Symbol) && !differ_somewhere(a, b, 0);
  // SymPy may work out what is inside nested sets, and decide relations.
  if (is_relation(a) && is_relation(b)) return !has(a, Kind::Symbol) || !has(b, Kind::Symbol);
  if (a->kind != b->kind || a->args.size() != b->args.size()) return false;
  for (size_t i = 0; i < a->args.size(); ++i)
    if (may_hide_a_symbol(a->args[i], b->args[i])) return true;
  return false;
}

// Whether some element has no possible partner, so that no order could make the two equal.
bool has_orphan(const Values& gold, const Values& given, Budget& budget) {
  const auto apart = [&](const Value& a, const Value& b) {
    return compare(a, b, budget) == Equal::No && !may_hide_a_symbol(a, b);
  };
  return any_of(gold,
                [&](const Value& a) { return all_of(given, [&](const Value& b) { return apart(a, b); }); }) ||
         any_of(given,
                [&](const Value& b) { return all_of(gold, [&](const Value& a) { return apart(a, b); }); });
}

// In math-verify's order, which we know only for real numbers, and assignments of them, that are well apart.
std::optional<Values> sorted(const Values& elements) {
  std::vector<std::pair<Estimate, Value>> placed;
  for (const Value& element : elements) {
    const Value& number = is_assignment(element) ? right_side(element) : element;
    const auto position = number->kind == Kind::Infinity ? std::nullopt : position_on_line(number);
    if (!position || (!is_number(number) && !far_apart(*position, {}, 0))) return {};
    placed.emplace_back(*position, element);
  }
  std::sort(placed.begin(), placed.end(),
            [](const auto& a, const auto& b) { return a.first.value.real() < b.first.value.real(); });
  Values result;
  for (size_t i = 0; i < placed.size(); ++i) {
    if (i > 0 && !far_apart(placed[i - 1].first, placed[i].first, 0)) return {};
    result.push_back(placed[i].second);
  }
  return result;
}

Equal compare_unordered(const Values& gold, const Values& given, Budget& budget) {
  if (gold.size() == 1 && given.size() == 1) {
    const Equal equal = compare(gold[0], given[0], budget);
    return equal == Equal::No && may_hide_a_symbol(gold[0], given[0]) ? Equal::Unknown : equal;
  }
  const auto a = sorted(gold), b = sorted(given);
  if (a && b) return compare_in_order(*a, *b, budget);
  return has_orphan(gold, given, budget) ? Equal::No : Equal::Unknown;
}

// The set is taken in the order in which it was written.
Equal compare_sequence_with_set(const Values& gold, const Value& set, Budget& budget) {
  if (gold.size() != set->args.size() || distinct(set->args, budget).size() != gold.size()) return Equal::No;
  if (!set->in_written_order) return has_orphan(gold, set->args, budget) ? Equal::No : Equal::Unknown;
  const Equal equal = compare_in_order(gold, set->args, budget);
  // Elements that differ here may still be one and the same to SymPy.
  for (size_t i = 0; i < gold.size() && equal == Equal::Yes; ++i)
    for (size_t k = 0; k < i; ++k)
      if (compare(set->args[i], set->args[k], budget) != Equal::No) return Equal::Unknown;
  return equal;
}

}  // namespace

Equal compare_collections(const Value& gold, const Value& given, Budget& budget) {
  if (gold->kind == Kind::Union || given->kind == Kind::Union) return compare_regions(gold, given);
  if (gold->kind == Kind::Matrix || given->kind == Kind::Matrix) {
    const Value& other = gold->kind == Kind::Matrix ? given : gold;
    return other->kind == Kind::Set && other->args.size() == 1 ? Equal::Unknown : Equal::No;
  }
  if (gold->kind == Kind::Interval && given->kind == Kind::Interval) {
    if (gold->left_open != given->left_open || gold->right_open != given->right_open) return Equal::No;
    return compare_in_order(gold->args, given->args, budget);
  }

  Equal result;
  const auto elements = [&](const Value& v) {
    return v->kind == Kind::Set ? distinct(v->args, budget) : is_sequence(v) ? v->args : Values{v};
  };
  if ((gold->kind == Kind::Interval && !is_pair(gold)) ||
      (given->kind == Kind::Interval && !is_pair(given))) {
    result = Equal::No;
  } else if (is_sequence(gold)) {
    result = given->kind == Kind::Set ? compare_sequence_with_set(gold->args, given, budget)
                                      : compare_in_order(gold->args, elements(given), budget);
  } else {
    const Values expected = elements(gold);
    const bool too_few = is_sequence(given) && expected.size() < given->args.size();
    result = too_few ? Equal::No : compare_unordered(expected, elements(given), budget);
  }
  // SymPy cannot always tell that an interval is open, unless its ends are numbers.
  for (const Value& side : {gold, given})
    if (result == Equal::Yes && is_pair(side) &&
        !(position_on_line(side->args[0]) && position_on_line(side->args[1])))
      return Equal::Unknown;
  return result;
}

}  // namespace fest
