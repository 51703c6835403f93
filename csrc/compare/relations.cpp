// Two relations are equal if their sides differ by the same amount. Failing that, math-verify solves both.
#include "algebra/identity.h"
#include "algebra/interval.h"
#include "algebra/numeric.h"
#include "compare/compare.h"
#include "compare/solutions.h"

namespace fest {
namespace {

std::string mirrored(std::string name) {
  if (is_one_of(name[0], "<>")) name[0] = name[0] == '<' ? '>' : '<';
  return name;
}

// As dt is in d²y/dt². Such a symbol is never the whole of a difference, or of the only solution.
bool is_always_squared(const Value& symbol, const Value& v) {
  if (v->kind == Kind::Power && is_exactly(v->args[1], 2) && v->args[0]->kind == Kind::Symbol) return true;
  return !identical(v, symbol) &&
         all_of(v->args, [&](const Value& arg) { return is_always_squared(symbol, arg); });
}

// A difference or a solution that comes to one symbol is compared by its spelling. So no name may spell a
// number, the constant e, or a product of other names.
bool has_only_plain_names(const Value& gold, const Value& given) {
  Values symbols = symbols_in(gold);
  for (const Value& symbol : symbols_in(given)) symbols.push_back(symbol);
  symbols.push_back(symbol("e", true));
  return std::all_of(symbols.begin(), symbols.end() - 1, [&](const Value& v) {
    if (v->real && is_always_squared(v, gold) && is_always_squared(v, given)) return true;
    const std::string name = lower(v->name);
    const auto starts_it = [&](const Value& other) {
      return other->name != v->name && has_at(name, 0, lower(other->name));
    };
    const auto ends_it = [&](const Value& other) {
      return other->name != v->name && has_at(name, name.size() - other->name.size(), lower(other->name));
    };
    return v->real && name != "e" && is_letter(name[0]) && name.find_first_of("(*/") == kNone &&
           !(any_of(symbols, starts_it) && any_of(symbols, ends_it));
  });
}

Equal compare_differences(const Value& a, const Value& b, Budget& budget) {
  if (differ_somewhere(a, b, kBeyondRounding)) return Equal::No;
  // x = 0 leaves the lone symbol x, and x = 1 - 1 may not.
  if (any_of(symbols_in(a), [&](const Value& symbol) { return !differ_somewhere(a, symbol, 0); }))
    return Equal::Unknown;
  const bool exact = !has(a, Kind::Float) && !has(b, Kind::Float) && estimate(a) && estimate(b);
  return exact && equal_when_expanded(a, b, budget) ? Equal::Yes : Equal::Unknown;
}

Equal compare_links(const Value& gold, const Value& given, Budget& budget) {
  if (gold->name == "!=" || !all_of(gold->args, is_scalar) || !all_of(given->args, is_scalar) ||
      has(gold, Kind::Hundredth) || has(given, Kind::Hundredth) || !has_only_plain_names(gold, given))
    return Equal::Unknown;
  budget.spend(20 * size_of(gold) * (size_of(gold) + size_of(given)));
  bool unknown = false;
  for (const bool flip : {false, true}) {
    if (given->name != (flip ? mirrored(gold->name) : gold->name)) continue;
    const Equal equal =
        compare_differences(difference(gold), flip ? negate(difference(given)) : difference(given), budget);
    if (equal == Equal::Yes) return equal;
    unknown |= equal == Equal::Unknown;
  }
  return !unknown && solutions_differ(gold, given, budget) ? Equal::No : Equal::Unknown;
}

}  // namespace

Equal compare_relations(const Value& gold, const Value& given, Budget& budget) {
  if (gold->kind != given->kind) return Equal::No;
  if (gold->kind == Kind::Relation) return compare_links(gold, given, budget);
  // SymPy's == takes a chain's links in any order, and without their repeats.
  const auto shared = [&](const Value& a) { return is_among(a, given->args); };
  if (all_of(gold->args, shared)) return Equal::Unknown;
  if (gold->args.size() != given->args.size()) return Equal::No;
  Equal result = Equal::Yes;
  for (size_t i = 0; i < gold->args.size() && result != Equal::No; ++i)
    if (const Equal link = compare_links(gold->args[i], given->args[i], budget); link != Equal::Yes)
      result = link;
  return result;
}

Value solution_set(const Value& inequality) {
  const Values links = inequality->kind == Kind::Chain ? inequality->args : Values{inequality};
  Value name, ends[2];  // lower, upper
  bool open[2] = {true, true};
  for (const Value& link : links) {
    const bool name_first = link->args[0]->kind == Kind::Symbol;
    const Value &symbol = link->args[!name_first], &bound = link->args[name_first];
    const std::string sign = name_first ? link->name : mirrored(link->name);
    const bool upper = sign[0] == '<';
    if (!is_one_of(sign[0], "<>") || symbol->kind != Kind::Symbol || !symbol->real ||
        bound->kind != Kind::Rational || ends[upper] || (name && !identical(name, symbol)))
      return nullptr;
    name = symbol;
    ends[upper] = bound;
    open[upper] = sign.size() == 1;
  }
  const Value set =
      interval_or_pair(ends[0] ? ends[0] : infinity(-1), ends[1] ? ends[1] : infinity(1), open[0], open[1]);
  return set->kind == Kind::Interval ? set : nullptr;
}

}  // namespace fest
