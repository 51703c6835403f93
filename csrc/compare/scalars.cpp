// math-verify tries one numeric test, chosen by the shapes of the two sides, and then asks whether their
// difference simplifies to zero. Each rule here keeps well clear of the edges of those tests.
#include <cmath>
#include <set>

#include "algebra/exact.h"
#include "algebra/identity.h"
#include "algebra/numeric.h"
#include "compare/compare.h"

namespace fest {
namespace {

constexpr double kRoundingStep = 1e-6;  // a lone decimal is compared after rounding to six places
// Between two expressions, a difference below about 1e-16 counts as zero.
constexpr double kSurelyNotZero = 1e-13, kSurelyZero = 1e-17;
constexpr size_t kShortFloat = 15;
constexpr size_t kMaxCancelledDigits = 50;  // SymPy gives up on a cancellation of about a hundred

// The number, if that is all there is or it has only a percent sign after it; otherwise null.
Value lone_number(const Value& v) {
  const Value& number = is_percentage(v) ? v->args[0] : v;
  return is_number(number) ? number : nullptr;
}

bool is_lone_float(const Value& v) { return lone_number(v) && lone_number(v)->kind == Kind::Float; }

bool has_long_float(const Value& v) {
  return any_part(v, [](const Value& part) { return part->kind == Kind::Float && part->size > kShortFloat; });
}

bool is_dyadic(const Rational& number) {
  const Natural bottom = number.denominator();
  return bottom.is_small() && 1024 % bottom.small() == 0 && std::abs(number.approximate()) < 1e9;
}

// Whether SymPy's floating point makes no rounding error in it, as in 2.5x + 1 and 1.5 × 10^3.
bool is_exact_in_binary(const Value& v, Budget& budget) {
  if (!has(v, Kind::Symbol) && v->kind != Kind::Constant) {
    const auto number = exact_value(v, budget);
    if (!number || !is_dyadic(*number)) return false;
  }
  if (v->kind == Kind::Power)
    return (v->args[0]->kind == Kind::Symbol || is_integer(v->args[0])) && is_integer(v->args[1]);
  if (v->kind == Kind::Hundredth || v->kind > Kind::Power || v->args.size() > 4) return false;
  return all_of(v->args, [&](const Value& arg) { return is_exact_in_binary(arg, budget); });
}

// 1.1x + 2.3y + 4: no two numbers meet, so no order of terms can round differently.
bool is_sum_of_unlike_terms(const Value& v) {
  std::set<std::string> seen;
  return all_of(v->kind == Kind::Add ? v->args : Values{v}, [&](const Value& term) {
    std::string name;
    size_t numbers = 0;
    for (const Value& factor : term->kind == Kind::Multiply ? term->args : Values{term}) {
      if (factor->kind == Kind::Float || factor->kind == Kind::Rational) {
        numbers += !is_exactly(factor, -1);
      } else if (factor->kind == Kind::Symbol && name.empty()) {
        name = factor->name;
      } else {
        return false;
      }
    }
    return numbers <= 1 && seen.insert(name).second;
  });
}

// 4.5 × 10^{33}: one rounding away from its decimal value.
bool is_scientific(const Value& v) {
  if (v->kind != Kind::Multiply) return false;
  const size_t first = v->args.size() == 3 && is_exactly(v->args[0], -1);
  const Value& scale = v->args.back();
  return v->args.size() == first + 2 && v->args[first]->kind == Kind::Float && scale->kind == Kind::Power &&
         is_exactly(scale->args[0], 10) && is_integer(scale->args[1]);
}

// In millionths; nothing near a tie or a power of ten, where SymPy's own rounding errors decide.
std::optional<double> rounded_to_places(const Estimate& x) {
  const double scaled = x.value.real() / kRoundingStep, nearest = std::round(scaled);
  const double doubt = 1e-7 + 20 * x.error / kRoundingStep;
  if (!x.is_real() || std::abs(scaled - nearest) > 0.5 - doubt) return {};
  return nearest;
}

Equal compare_rounded(const Value& decimal, const Value& other, Budget& budget) {
  if (differ_somewhere(decimal, other, 1.5 * kRoundingStep)) return Equal::No;
  if (has(other, Kind::Symbol) || has(other, Kind::Call)) return Equal::Unknown;
  const auto a = estimate(decimal), b = estimate(other);
  if (!a || !b) return Equal::Unknown;
  const auto exact = exact_value(other, budget);
  const bool same_value = exact && exact == exact_value(decimal, budget);
  const bool all_short = !has_long_float(decimal) && !has_long_float(other);
  const bool other_is_float = has(other, Kind::Float);
  const bool distinct = far_apart(*a, *b, 0);

  // A rounded decimal never equals an integer, so only a difference of exactly zero will do.
  if (exact && exact->is_integer() && !other_is_float) {
    if (distinct) return Equal::No;
    return same_value && decimal->kind == Kind::Float && std::abs(a->value) < 1e15 ? Equal::Yes
                                                                                   : Equal::Unknown;
  }
  if (same_value && all_short && decimal->kind == Kind::Float && other->kind == Kind::Float)
    return Equal::Yes;
  if (same_value && all_short && is_scientific(other) && std::abs(a->value) > 1e7 &&
      decimal->kind == Kind::Float)
    return Equal::Yes;

  const auto x = rounded_to_places(*a), y = rounded_to_places(*b);
  if (!x || !y) return Equal::Unknown;
  if (*x != *y) return distinct ? Equal::No : Equal::Unknown;
  // The rounded numbers must also have the same precision, which comes from their size before rounding.
  if (std::fmod(*x, 1e6) == 0) {
    const bool plain = other->kind == Kind::Float || other->kind == Kind::Rational || is_scientific(other);
    const bool neither_zero = exact && !exact->is_zero() && a->value != 0.0;
    return plain && all_short && (same_value || neither_zero) ? Equal::Yes : Equal::Unknown;
  }
  const double decade = std::log10(std::abs(*x));
  const bool on_power_of_ten = std::abs(decade - std::round(decade)) < 1e-14;
  const bool same_binary = same_value && all_short && decimal->kind == Kind::Float && !other_is_float;
  return !on_power_of_ten || same_binary ? Equal::Yes : Equal::Unknown;
}

// SymPy takes a tiny difference for zero, whatever the size of the two sides.
bool is_negligible(const Value& v) {
  const auto x =
      has(v, Kind::Symbol) || has(v, Kind::Call) || has(v, Kind::Hundredth) ? std::nullopt : estimate(v);
  return x && std::abs(x->value) + x->error < kSurelyZero;
}

// Made of positive integers by +, × and ^, and so with no tiny part.
bool is_whole_throughout(const Value& v) {
  return v->args.empty() ? is_integer(v) && !v->number.is_negative() : all_of(v->args, is_whole_throughout);
}

bool is_finite(const Value& v) {
  for (int sample = 0; sample < kSamplePoints; ++sample)
    if (estimate(v, {sample})) return true;
  return false;
}

// SymPy does not always see that an unevaluated product with a factor of 0 is zero.
bool has_zero_factor(const Value& v) {
  return any_part(v, [](const Value& part) {
    return part->kind == Kind::Multiply &&
           any_of(part->args, [](const Value& f) { return is_number(f) && f->number.is_zero(); });
  });
}

Equal compare_by_value(const Value& gold, const Value& given, Budget& budget) {
  const Value gold_number = lone_number(gold), given_number = lone_number(given);
  if (gold_number && given_number && is_integer(gold_number) && identical(gold_number, given_number))
    return Equal::Yes;  // 10% is 10
  if (gold->kind == Kind::Infinity && given->kind == Kind::Infinity) return Equal::No;
  for (const auto& [huge, other] : {std::pair(gold, given), std::pair(given, gold)})
    if ((huge->kind == Kind::Infinity || is_astronomical(huge)) && is_finite(other)) return Equal::No;

  if (is_lone_float(gold)) return compare_rounded(gold, given, budget);
  if (is_lone_float(given)) return compare_rounded(given, gold, budget);

  const bool has_lone_number = gold_number || given_number;
  const bool floats = has(gold, Kind::Float) || has(given, Kind::Float);
  const bool percent = has(gold, Kind::Hundredth) || has(given, Kind::Hundredth);
  if (gold->kind == Kind::Rational && given->kind == Kind::Rational) return Equal::No;
  if (differ_somewhere(gold, given, has_lone_number ? 0 : kSurelyNotZero)) return Equal::No;
  if (!has_lone_number && is_negligible(gold) && is_negligible(given)) return Equal::Yes;
  if (floats) {
    if (is_sum_of_unlike_terms(gold) && unordered_key(gold) == unordered_key(given)) return Equal::Yes;
    if (!is_exact_in_binary(gold, budget) || !is_exact_in_binary(given, budget)) return Equal::Unknown;
  }
  const auto a = exact_value(gold, budget), b = a ? exact_value(given, budget) : a;
  if (a && b) {
    if (*a == *b || has_lone_number) return equal_if(*a == *b);
    const bool whole = is_whole_throughout(gold) && is_whole_throughout(given);
    return whole && a->rough_digits() < kMaxCancelledDigits ? Equal::No : Equal::Unknown;
  }
  if (percent || !is_finite(gold) || !is_finite(given)) return Equal::Unknown;
  return equal_when_expanded(gold, given, budget) ? Equal::Yes : Equal::Unknown;
}

}  // namespace

Equal compare_scalars(const Value& gold, const Value& given, Budget& budget) {
  if (identical(gold, given)) return Equal::Yes;
  const Equal equal = compare_by_value(gold, given, budget);
  return equal == Equal::Yes && (has_zero_factor(gold) || has_zero_factor(given)) ? Equal::Unknown : equal;
}

}  // namespace fest
