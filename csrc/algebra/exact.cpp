#include "algebra/exact.h"

#include <cmath>

namespace fest {
namespace {

using Exact = std::optional<Rational>;

constexpr int64_t kMaxFactorial = 400;

Exact exact_power(const Rational& base, const Rational& exponent, Budget& budget) {
  const auto whole = exponent.small_integer();
  if (!whole || (base.is_zero() && *whole <= 0)) return {};
  const auto log = [](const Natural& n) {
    return std::log10(n.scientific().first + 1) + n.scientific().second;
  };
  const double digits =
      (log(base.numerator()) + log(base.denominator())) * std::abs(static_cast<double>(*whole));
  if (digits > kMaxDigits) return {};
  budget.spend(static_cast<size_t>(digits * digits / 64) + 100);
  return base.power(*whole);
}

Exact exact_function(Text name, const Rational& x, Budget& budget) {
  if (name == "abs") return x.abs();
  if (name == "floor") return x.floor();
  if (name == "ceiling") return -(-x).floor();
  const auto n = x.small_integer();
  if (name != "factorial" || !n || *n < 0 || *n > kMaxFactorial) return {};
  budget.spend(static_cast<size_t>(*n * 200));
  Rational product = 1;
  for (int64_t k = 2; k <= *n; ++k) product = product * k;
  return product;
}

}  // namespace

std::optional<Rational> exact_value(const Value& scalar, Budget& budget) {
  const Kind kind = scalar->kind;
  if (kind == Kind::Rational || kind == Kind::Float) return scalar->number;
  if (kind == Kind::Hundredth) return Rational(1) / 100;
  if (kind < Kind::Add || kind > Kind::Function) return {};
  budget.spend(20);
  Exact total = exact_value(scalar->args[0], budget);
  if (total && kind == Kind::Function) return exact_function(scalar->name, *total, budget);
  for (size_t i = 1; i < scalar->args.size() && total; ++i) {
    const Exact next = exact_value(scalar->args[i], budget);
    if (!next) return {};
    if (kind == Kind::Power) return exact_power(*total, *next, budget);
    budget.spend(cost_of(*total, *next));
    total = kind == Kind::Add ? *total + *next : *total * *next;
  }
  return total;
}

}  // namespace fest
