// It succeeds in two ways only: neither equation has a solution, or both have several symbols and the same
// solutions. With an inequality, or with one symbol and a solution, it raises an error, which counts as
// wrong.
#include "compare/solutions.h"

#include "algebra/numeric.h"

namespace fest {
namespace {

constexpr int kPositiveSamples[] = {0, 1, 3, 4};
constexpr int kNotLinear = 2;

int degree_in(const Value& symbol, const Value& v) {
  if (v->kind == Kind::Symbol) return identical(v, symbol);
  int degree = 0;
  for (const Value& arg : v->args) {
    const int inner = degree_in(symbol, arg);
    if (inner > 0 && v->kind != Kind::Add && v->kind != Kind::Multiply) return kNotLinear;
    degree = v->kind == Kind::Add ? std::max(degree, inner) : std::min(degree + inner, kNotLinear);
  }
  return degree;
}

// Real, and with no branches while its symbols are positive: so if it is zero on a patch of a surface, it is
// zero on all of it.
bool is_smooth(const Value& v) {
  if (!has(v, Kind::Symbol) && !has(v, Kind::Call)) return v->kind != Kind::Infinity && position_on_line(v);
  if (v->kind == Kind::Power && !is_integer(v->args[1]) && v->args[0]->kind != Kind::Symbol) return false;
  if (v->kind == Kind::Function && v->name != "sin" && v->name != "cos" && v->name != "exp") return false;
  return all_of(v->args, is_smooth);
}

// Where `linear` is zero as `symbol` varies and the other symbols stay at the sample point.
std::optional<Estimate> root_of(const Value& linear, const Value& symbol, int sample) {
  const auto at_zero = estimate(linear, {sample, symbol.get(), {0.0}});
  const auto at_one = estimate(linear, {sample, symbol.get(), {1.0}});
  if (!at_zero || !at_one || !at_zero->is_real() || !at_one->is_real() || !far_apart(*at_zero, *at_one, 0))
    return {};
  const double slope = (at_one->value - at_zero->value).real(), root = -at_zero->value.real() / slope;
  return Estimate{root, 2 * (at_zero->error + at_one->error) * (1 + std::abs(root)) / std::abs(slope)};
}

// A solution may be off by the rounding, so `other` must keep its sign on both sides of the root too.
bool misses(const Value& other, const Value& symbol, const Estimate& root, int sample) {
  int side = 0;
  for (const double shift : {-kBeyondRounding, 0.0, kBeyondRounding}) {
    const auto value = estimate(other, {sample, symbol.get(), {root.value + shift, root.error}});
    if (value && value->is_real() && far_apart(*value, {}, kBeyondRounding))
      side += value->value.real() > 0 ? 1 : -1;
  }
  return std::abs(side) == 3;
}

// An equation that is linear in some symbol has a solution, and the other must hold wherever that does.
bool has_unshared_solution(const Value& linear, const Value& other, Budget& budget) {
  if (!is_smooth(linear)) return false;
  const Values symbols = symbols_in(linear);
  const bool cannot_compare = symbols.size() == 1 || symbols_in(other).size() == 1;
  if (!cannot_compare && !is_smooth(other)) return false;
  return any_of(symbols, [&](const Value& symbol) {
    budget.spend(200 * (size_of(linear) + size_of(other)));
    if (degree_in(symbol, linear) != 1) return false;
    return std::all_of(std::begin(kPositiveSamples), std::end(kPositiveSamples), [&](int sample) {
      const auto root = root_of(linear, symbol, sample);
      return root && (cannot_compare || misses(other, symbol, *root, sample));
    });
  });
}

// f(x) = 2x + 1: SymPy has no way to solve it for x, and raises an error.
bool defines_a_function(const Value& equation) {
  const Value &call = equation->args[0], &body = equation->args[1];
  return call->kind == Kind::Call && call->args.size() == 1 && call->args[0]->kind == Kind::Symbol &&
         symbols_in(equation).size() == 1 && !has(body, Kind::Call) && !has(body, Kind::Function) &&
         is_smooth(body);
}

}  // namespace

bool solutions_differ(const Value& gold, const Value& given, Budget& budget) {
  if (!has(gold, Kind::Symbol) || !has(given, Kind::Symbol)) return false;
  if (gold->name != "=" || given->name != "=") return true;
  const Value a = difference(gold), b = difference(given);
  return defines_a_function(gold) || defines_a_function(given) || has_unshared_solution(a, b, budget) ||
         has_unshared_solution(b, a, budget);
}

}  // namespace fest
