#include "compare/compare.h"

#include "algebra/numeric.h"

namespace fest {
namespace {

bool is_equation(const Value& v) {
  return v->kind == Kind::Chain ? all_of(v->args, is_equation) : v->kind == Kind::Relation && v->name == "=";
}

const Value& left_side(const Value& v) { return v->kind == Kind::Chain ? left_side(v->args[0]) : v->args[0]; }

Value without_working(const Value& v) {
  return v->kind == Kind::Chain && is_assignment(v) ? relation("=", left_side(v), right_side(v)) : v;
}

bool is_collection(const Value& v) { return is_set(v) || v->kind == Kind::Tuple; }

Equal compare_matrices(const Value& gold, const Value& given, Budget& budget) {
  if (gold->size != given->size || gold->args.size() != given->args.size()) return Equal::No;
  // Cells are tried numerically all together, then symbolically all together: a mix could pass neither.
  bool all_equal = true;
  for (size_t i = 0; i < gold->args.size(); ++i) {
    const Value &a = gold->args[i], &b = given->args[i];
    const bool percent = has(a, Kind::Hundredth) || has(b, Kind::Hundredth);
    if (!percent && differ_somewhere(a, b, 2e-6)) return Equal::No;
    const bool exact = !percent && !has(a, Kind::Float) && !has(b, Kind::Float) && a->kind != Kind::Symbol &&
                       b->kind != Kind::Symbol && estimate(a) && !differ_somewhere(a, b, 0);
    all_equal = all_equal && exact && compare_scalars(a, b, budget) == Equal::Yes;
  }
  return all_equal ? Equal::Yes : Equal::Unknown;
}

}  // namespace

const Value& right_side(const Value& v) {
  return v->kind == Kind::Chain ? right_side(v->args.back()) : v->args[1];
}

bool is_assignment(const Value& v) { return is_equation(v) && is_made_of_symbols(left_side(v)); }

Equal compare_in_order(const Values& gold, const Values& given, Budget& budget) {
  if (gold.size() != given.size()) return Equal::No;
  Equal result = Equal::Yes;
  for (size_t i = 0; i < gold.size(); ++i) {
    const Equal element = compare(gold[i], given[i], budget);
    if (element == Equal::No) return element;
    if (element == Equal::Unknown) result = element;
  }
  return result;
}

Equal compare(const Value& whole_gold, const Value& whole_given, Budget& budget) {
  budget.spend(50 * (size_of(whole_gold) + size_of(whole_given)));
  Value gold = whole_gold, given = whole_given;
  if (is_equation(given) && !is_equation(gold)) {
    given = right_side(given);
  } else if (!is_equation(given) && is_assignment(gold)) {
    gold = right_side(gold);
  } else {
    gold = without_working(gold);
    given = without_working(given);
  }
  if (is_relation(gold) && is_set(given) && !(gold = solution_set(gold))) return Equal::Unknown;

  if (identical(gold, given)) return Equal::Yes;
  if (is_relation(gold) && is_relation(given)) return compare_relations(gold, given, budget);
  if (is_collection(gold) || is_collection(given)) return compare_collections(gold, given, budget);
  if (gold->kind == Kind::Symbol || given->kind == Kind::Symbol) return compare_with_symbol(gold, given);
  if (is_scalar(gold) && is_scalar(given)) return compare_scalars(gold, given, budget);
  if (gold->kind == Kind::Matrix && given->kind == Kind::Matrix) return compare_matrices(gold, given, budget);
  return Equal::No;
}

}  // namespace fest
