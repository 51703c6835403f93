// Two relations are equal if their sides differ by the same amount. Failing that, math-verify solves both;
// this can make two equations equal, and never two inequalities.
#include "algebra/identity.h"
#include "algebra/interval.h"
#include "algebra/numeric.h"
#include "compare/compare.h"
#include "latex/tokens.h"

namespace fest {
namespace {

// Far above the six places to which solutions are rounded.
constexpr double kMargin = 1e-4;

std::string mirrored(std::string name) {
  if (is_one_of(name[0], "<>")) name[0] = name[0] == '<' ? '>' : '<';
  return name;
}

Value difference(const Value& relation) { return add(relation->args[0], negate(relation->args[1])); }

// A difference that comes to one symbol is compared by its spelling, so a name must not spell a product.
bool has_only_plain_names(const Value& v) {
  return !any_part(v, [](const Value& part) {
    if (part->kind != Kind::Symbol) return part->kind == Kind::Hundredth;
    const Text stem = Text(part->name).substr(0, part->name.find('_'));
    const Lexeme greek = fixed_spelling_at("\\" + std::string(stem), 0);
    const bool is_greek = greek.token == Token::Glyph && greek.text.size() == stem.size() + 1;
    return !part->real || stem == "e" || !((stem.size() == 1 && is_letter(stem[0])) || is_greek);
  });
}

Equal compare_differences(const Value& a, const Value& b, Budget& budget) {
  if (differ_somewhere(a, b, kMargin)) return Equal::No;
  const bool exact = !has(a, Kind::Float) && !has(b, Kind::Float) && estimate(a) && estimate(b);
  return exact && equal_when_expanded(a, b, budget) ? Equal::Yes : Equal::Unknown;
}

// Made of its symbols by +, ×, and whole powers, with real coefficients.
bool is_rational_function(const Value& v) {
  if (!has(v, Kind::Symbol)) return position_on_line(v) && v->kind != Kind::Infinity;
  if (v->kind == Kind::Power) return is_integer(v->args[1]) && is_rational_function(v->args[0]);
  return v->kind <= Kind::Multiply && all_of(v->args, is_rational_function);
}

// If `graph` is y = f(x, ...), an equation with the same solutions holds at every point of that graph.
bool leaves_graph(const Value& graph, const Value& other) {
  const Value &name = graph->args[0], &height = graph->args[1];
  if (name->kind != Kind::Symbol || any_part(height, [&](const Value& part) { return identical(part, name); })) return false;
  for (int sample = 0; sample < kSamplePoints; ++sample) {
    const auto y = estimate(height, {sample});
    if (!y) continue;
    // A solution may be off by the rounding, so the other equation must fail on both sides of it as well.
    int side = 0;
    for (const double shift : {-kMargin, 0.0, kMargin}) {
      const auto miss = estimate(difference(other), {sample, name.get(), {y->value + shift, y->error}});
      if (miss && far_apart(*miss, {}, kMargin)) side += miss->value.real() > 0 ? 1 : -1;
    }
    if (std::abs(side) == 3) return true;
  }
  return false;
}

bool solutions_differ(const Value& gold, const Value& given) {
  if (!has(gold, Kind::Symbol) || !has(given, Kind::Symbol)) return false;
  if (gold->name != "=" || given->name != "=") return true;
  return all_of(gold->args, is_rational_function) && all_of(given->args, is_rational_function) &&
         (leaves_graph(gold, given) || leaves_graph(given, gold));
}

Equal compare_links(const Value& gold, const Value& given, Budget& budget) {
  if (gold->name == "!=" || !all_of(gold->args, is_scalar) || !all_of(given->args, is_scalar) ||
      !has_only_plain_names(gold) || !has_only_plain_names(given))
    return Equal::Unknown;
  bool unknown = false;
  for (const bool flip : {false, true}) {
    if (given->name != (flip ? mirrored(gold->name) : gold->name)) continue;
    const Equal equal = compare_differences(difference(gold), flip ? negate(difference(given)) : difference(given), budget);
    if (equal == Equal::Yes) return equal;
    unknown |= equal == Equal::Unknown;
  }
  return !unknown && solutions_differ(gold, given) ? Equal::No : Equal::Unknown;
}

}  // namespace

Equal compare_relations(const Value& gold, const Value& given, Budget& budget) {
  if (gold->kind != given->kind) return Equal::No;
  if (gold->kind == Kind::Relation) return compare_links(gold, given, budget);
  // SymPy's == takes a chain's links in any order, and without their repeats.
  const auto shared = [&](const Value& a) { return any_of(given->args, [&](const Value& b) { return identical(a, b); }); };
  if (all_of(gold->args, shared)) return Equal::Unknown;
  if (gold->args.size() != given->args.size()) return Equal::No;
  Equal result = Equal::Yes;
  for (size_t i = 0; i < gold->args.size() && result != Equal::No; ++i)
    if (const Equal link = compare_links(gold->args[i], given->args[i], budget); link != Equal::Yes) result = link;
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
    if (!is_one_of(sign[0], "<>") || symbol->kind != Kind::Symbol || !symbol->real || bound->kind != Kind::Rational ||
        ends[upper] || (name && !identical(name, symbol)))
      return nullptr;
    name = symbol;
    ends[upper] = bound;
    open[upper] = sign.size() == 1;
  }
  const Value set = interval_or_pair(ends[0] ? ends[0] : infinity(-1), ends[1] ? ends[1] : infinity(1), open[0], open[1]);
  return set->kind == Kind::Interval ? set : nullptr;
}

}  // namespace fest
