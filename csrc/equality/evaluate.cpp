#include "equality/evaluate.h"

#include <cmath>

#include "bounds.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

using Fraction = std::optional<Rational>;
using Complex = std::complex<double>;

constexpr double kEpsilon = 4e-16, kHalfTurn = 3.141592653589793;

Fraction whole_power(const Rational& base, const Rational& exponent, Means& means) {
  const auto whole = exponent.small_integer();
  if (!whole || (base.is_zero() && *whole <= 0)) return {};
  const auto length = [](const Natural& n) {
    return std::log10(n.scientific().first + 0.01) + n.scientific().second;
  };
  const double digits =
      (length(base.numerator()) + length(base.denominator())) * std::abs(static_cast<double>(*whole));
  if (digits > kMaxDigits) return {};
  means.spend(static_cast<size_t>(digits * digits / 64) + 100);
  return base.power(*whole);
}

// top * (top - step) * ..., of `count` factors.
Fraction falling(const Rational& top, std::optional<int64_t> count, int step, Means& means) {
  if (!count || *count < 0 || *count > 1400) return {};
  Rational product = 1;
  for (int64_t k = 0; k < *count; ++k) {
    means.spend(100 + product.rough_digits() * top.rough_digits() / 16);
    product = product * (top - k * step);
  }
  return product;
}

Fraction exact_function(Text name, const std::vector<Rational>& args, Means& means) {
  const Rational& x = args[0];
  const auto whole = x.small_integer();
  if (name == "abs") return x.abs();
  if (name == "floor") return x.floor();
  if (name == "ceil") return -(-x).floor();
  if (name == "factorial") return falling(x, whole, 1, means);
  if (name == "factorial2")
    return whole && *whole >= -1 ? falling(x, (*whole + 1) / 2, 2, means) : Fraction();
  if (name == "max") return *std::max_element(args.begin(), args.end());
  if (name == "min") return *std::min_element(args.begin(), args.end());
  if (args.size() != 2) return {};
  const Rational& y = args[1];
  if (name == "mod") return x - y * (x / y).floor();
  if (name == "binom") {
    if (y.is_integer() && y.is_negative()) return 0;
    const Fraction top = falling(x, y.small_integer(), 1, means);
    const Fraction bottom = top ? falling(y, y.small_integer(), 1, means) : top;
    return bottom ? Fraction(*top / *bottom) : bottom;
  }
  if (!is_among(name, "gcd lcm") || !x.is_integer() || !y.is_integer()) return {};
  means.spend(x.rough_digits() * y.rough_digits());
  const Rational common(false, gcd(x.numerator(), y.numerator()), 1);
  return name == "gcd" ? common : (x * y).abs() / common;
}

Fraction exact_or_unsure(const Expr& x, Means& means) {
  if (x.kind == Kind::Number) return x.number;
  if (x.kind < Kind::Sum || x.kind > Kind::Function || x.args.empty()) return {};
  std::vector<Rational> args;
  for (const Expr& arg : x.args) {
    Fraction value = exact_or_unsure(arg, means);
    if (!value) return {};
    args.push_back(std::move(*value));
  }
  if (x.kind == Kind::Power) return whole_power(args[0], args[1], means);
  if (x.kind == Kind::Function) return exact_function(x.text, args, means);
  Rational total = args[0];
  for (size_t i = 1; i < args.size(); ++i) {
    const size_t digits = total.rough_digits() + args[i].rough_digits();
    means.spend(50 + digits * std::min<size_t>(digits, 600) /
                         (total.is_integer() && args[i].is_integer() ? 64 : 2));
    total = x.kind == Kind::Sum ? total + args[i] : total * args[i];
  }
  return total;
}

Approximation in_state(State state) { return {0, 0, false, state}; }

Approximation with_error(Complex value, double error) {
  const double size = std::abs(value);
  if (std::isnan(size)) return in_state(State::Unknown);
  if (size > 1e300) return in_state(State::Huge);
  if ((size != 0 && size < 1e-300) || !(error < 1e300)) return in_state(State::Unknown);
  return {value, error + size * kEpsilon};
}

bool is_zero(const Approximation& x) { return std::abs(x.value) <= 10 * x.error; }

Approximation power_of(const Approximation& base, const Approximation& exponent, const Fraction& written) {
  if (is_zero(base)) {
    if (base.error > 1e-12 || base.lost_a_term) return in_state(State::Unknown);
    return exponent.value.real() > 0 ? Approximation{0, base.error} : in_state(State::Undefined);
  }
  const bool is_negative = base.is_real() && base.value.real() < 0;
  // An odd root of a negative number is the real one.
  const auto is_odd = [](const Natural& n) { return divide(n, 2).second.is_one(); };
  const bool stays_real = is_negative && written && is_odd(written->denominator());
  const Complex log =
      std::log(base.is_real() ? Complex(stays_real ? -base.value.real() : base.value.real()) : base.value);
  const Complex product = log * exponent.value;
  if (std::abs(product.real()) > 690) return in_state(product.real() > 0 ? State::Huge : State::Unknown);
  const Complex value = std::exp(product) * (stays_real && is_odd(written->numerator()) ? -1.0 : 1.0);
  return with_error(value, std::abs(value) * (std::abs(exponent.value) * base.error / std::abs(base.value) +
                                              std::abs(log) * exponent.error + std::abs(product) * kEpsilon));
}

Approximation function_at(Text name, const Approximation& x) {
  static constexpr std::pair<Text, Complex (*)(Complex)> kFunctions[] = {
      {"sin", [](Complex z) { return std::sin(z); }},
      {"cos", [](Complex z) { return std::cos(z); }},
      {"tan", [](Complex z) { return std::tan(z); }},
      {"cot", [](Complex z) { return 1.0 / std::tan(z); }},
      {"sec", [](Complex z) { return 1.0 / std::cos(z); }},
      {"csc", [](Complex z) { return 1.0 / std::sin(z); }},
      {"arcsin", [](Complex z) { return std::asin(z); }},
      {"arccos", [](Complex z) { return std::acos(z); }},
      {"arctan", [](Complex z) { return std::atan(z); }},
      {"arccot", [](Complex z) { return kHalfTurn / 2 - std::atan(z); }},
      {"sinh", [](Complex z) { return std::sinh(z); }},
      {"cosh", [](Complex z) { return std::cosh(z); }},
      {"tanh", [](Complex z) { return std::tanh(z); }},
      {"ln", [](Complex z) { return std::log(z); }},
      {"abs", [](Complex z) { return Complex(std::abs(z)); }},
      {"factorial", [](Complex z) { return Complex(z.imag() == 0 ? std::tgamma(z.real() + 1) : NAN); }},
  };
  const Complex z = x.is_real() ? Complex(x.value.real()) : x.value;
  if (name == "floor" || name == "ceil") {
    if (!x.is_real()) return in_state(State::Undefined);
    if (x.error > 1e-6) return in_state(State::Unknown);
    const double nearest = std::round(z.real());
    if (std::abs(z.real() - nearest) <= 10 * x.error) return with_error(nearest, 0);
    return with_error(name == "floor" ? std::floor(z.real()) : std::ceil(z.real()), 0);
  }
  if (name == "factorial" && z.real() > 170) return in_state(State::Huge);
  if ((name == "factorial" && z.real() < -0.99) || (name == "ln" && is_zero(x)))
    return in_state(State::Undefined);
  for (const auto& [known, f] : kFunctions) {
    if (name != known) continue;
    const Complex value = f(z);
    if (!std::isfinite(std::abs(value))) return in_state(State::Undefined);
    return with_error(value, std::abs(f(z + 2 * x.error) - value) + 4 * kEpsilon * std::abs(value));
  }
  return in_state(State::Unknown);
}

bool has_a_sample(const Expr& x) { return has(x, Kind::Number, kSampled); }

// One huge part makes the whole huge, unless another can cancel it.
Approximation with_a_huge_part(const Expr& x, const std::vector<Approximation>& args) {
  const auto is_large = [](const Approximation& arg) {
    return arg.state == State::Huge || (arg.is_real() && arg.value.real() > 1);
  };
  const auto is_moderate = [](const Approximation& arg) {
    return arg.state == State::Finite && std::abs(arg.value) > 1e-50 && std::abs(arg.value) < 1e50;
  };
  const bool grows = x.kind == Kind::Power || (x.kind == Kind::Function && x.text == "factorial");
  const bool is_alone =
      std::count_if(args.begin(), args.end(), is_moderate) + 1 == static_cast<std::ptrdiff_t>(args.size());
  const bool is_huge =
      grows ? std::all_of(args.begin(), args.end(), is_large) : x.kind != Kind::Function && is_alone;
  return in_state(is_huge ? State::Huge : State::Unknown);
}

Approximation combined(const Expr& x, const std::vector<Approximation>& args, Means& means) {
  if (x.kind == Kind::Power) return power_of(args[0], args[1], exact(x.args[1], means));
  if (x.kind == Kind::Function)
    return args.size() == 1 ? function_at(x.text, args[0]) : in_state(State::Unknown);
  Approximation total = args[0];
  for (size_t i = 1; i < args.size() && total.state == State::Finite; ++i) {
    const double a = std::abs(total.value), b = std::abs(args[i].value);
    const bool is_lost = total.lost_a_term || (x.kind == Kind::Sum && !is_zero(total) && !is_zero(args[i]) &&
                                               std::min(a, b) < 1e-9 * std::max(a, b));
    if (x.kind == Kind::Product && a != 0 && b != 0 && a * b == 0) return in_state(State::Unknown);
    total = x.kind == Kind::Sum
                ? with_error(total.value + args[i].value, total.error + args[i].error)
                : with_error(total.value * args[i].value, a * args[i].error + b * total.error);
    total.lost_a_term = is_lost;
    if (total.state == State::Huge && i + 1 < args.size()) return in_state(State::Unknown);
  }
  return total;
}

}  // namespace

std::optional<Rational> exact(const Expr& constant, Means& means) {
  try {
    return exact_or_unsure(constant, means);
  } catch (const Unsure&) {  // too many digits, or a division by zero
    return {};
  }
}

Approximation approximate(const Expr& constant, Means& means) {
  means.spend(50);
  if (const Fraction value = exact(constant, means)) {
    const double near = value->approximate();
    Approximation result = near == 0 && !value->is_zero() ? in_state(State::Unknown)
                                                          : with_error(near, 2 * kEpsilon * std::abs(near));
    // Of arithmetic on sample values, only the size is a sign of it.
    const bool is_long = value->abs().text().size() > 12 && constant.digits == 0;
    result.lost_a_term = is_long && (value->is_integer() || !has_a_sample(constant));
    return result;
  }
  if (constant.kind == Kind::Constant)
    return with_error(constant.text == "i"   ? Complex(0, 1)
                      : constant.text == "e" ? std::exp(1.0)
                                             : kHalfTurn,
                      0);
  if (constant.kind == Kind::Infinity) return in_state(State::Undefined);
  if (constant.args.empty() || binds_a_variable(constant)) return in_state(State::Unknown);
  std::vector<Approximation> args;
  State worst = State::Finite;
  for (const Expr& arg : constant.args) {
    args.push_back(approximate(arg, means));
    if (args.back().state == State::Undefined) return args.back();
    worst = std::max(worst, args.back().state);
  }
  if (worst != State::Finite)
    return worst == State::Huge ? with_a_huge_part(constant, args) : in_state(worst);
  Approximation result = combined(constant, args, means);
  for (const Approximation& arg : args) result.lost_a_term |= arg.lost_a_term;
  return result;
}

}  // namespace fest::math
