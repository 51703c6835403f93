#include "algebra/numeric.h"

#include <cmath>

namespace fest {
namespace {

using Complex = std::complex<double>;
using Maybe = std::optional<Estimate>;

constexpr double kRounding = 1e-15, kPi = 3.141592653589793;
constexpr double kLargest = 1e290, kSmallest = 1e-290, kTiny = 1e-15;

Maybe rounded(Complex value, double error) {
  const double size = std::abs(value);
  if (!(size < kLargest && error < kLargest)) return {};
  // When it subtracts two expressions SymPy takes any tiny part for zero, even one that is then scaled up.
  return Estimate{value, error + size * (size < kTiny ? 1 : kRounding) + kSmallest};
}

// First-order bounds hold only while the error is small beside the value.
bool is_accurate(const Estimate& x) { return x.error < 1e-6 * std::abs(x.value); }

// From 0 to 1, and the same on every machine.
double arbitrary(Text name, int salt) {
  uint64_t state = 0x9E3779B97F4A7C15 * static_cast<uint64_t>(salt + 1);
  for (const char c : name) state = (state ^ static_cast<unsigned char>(c)) * 0x100000001B3;
  for (int round = 0; round < 2; ++round) state = (state ^ state >> 31) * 0xBF58476D1CE4E5B9;
  return static_cast<double>(state >> 11) / 0x1p53;
}

Maybe symbol_at(const Node& symbol, const Point& point) {
  if (point.pinned && point.pinned->name == symbol.name) return point.pinned_value;
  // Between them the ranges keep most roots and logarithms defined somewhere.
  constexpr double kRanges[kSamplePoints][2] = {{0.2, 0.9}, {1.1, 2.9}, {-2, 2},
                                                {0.1, 4},   {3, 12},    {-3, -0.2}};
  const auto [low, high] = kRanges[point.sample];
  return rounded(low + (high - low) * arbitrary(symbol.name, 2 * point.sample + symbol.real), 0);
}

Maybe constant_named(Text name) {
  if (name == "I") return Estimate{Complex(0, 1)};
  return rounded(name == "pi" ? kPi : name == "E" ? std::exp(1.0) : 0.5772156649015329, 0);
}

Maybe times(const Estimate& a, const Estimate& b) {
  return rounded(a.value * b.value,
                 a.error * std::abs(b.value) + b.error * std::abs(a.value) + a.error * b.error);
}

Maybe exponential(const Estimate& x) {
  if (x.error > 1e-6) return {};
  const Complex value = x.is_real() ? std::exp(x.value.real()) : std::exp(x.value);
  return rounded(value, 2 * x.error * std::abs(value));
}

// The principal one. A negative argument lies on the cut, and is taken from above as SymPy takes it.
Maybe logarithm(const Estimate& x) {
  if (!is_accurate(x) || (!x.is_real() && std::abs(x.value.imag()) < 1e3 * x.error)) return {};
  const Complex value = std::log(x.is_real() ? Complex(x.value.real(), 0) : x.value);
  return rounded(value, 2 * x.error / std::abs(x.value));
}

Maybe integer_power(Estimate base, int64_t exponent) {
  if (exponent <= 0) {
    if (!is_accurate(base)) return {};
    const Maybe inverse =
        rounded(1.0 / base.value, 2 * base.error / std::abs(base.value) / std::abs(base.value));
    if (!inverse) return {};
    base = *inverse;
  }
  Maybe result = Estimate{1.0}, square = base;
  for (int64_t left = std::abs(exponent); left > 0 && result; left /= 2) {
    if (!square) return {};
    if (left % 2 == 1) result = times(*result, *square);
    square = times(*square, *square);
  }
  return result;
}

Maybe power_of(const Estimate& base, const Estimate& exponent, const Value& written_exponent) {
  if (is_integer(written_exponent))
    if (const auto whole = written_exponent->number.small_integer()) return integer_power(base, *whole);
  const Maybe log = logarithm(base), product = log ? times(*log, exponent) : log;
  return product ? exponential(*product) : product;
}

// Bounds the error by the function's values on both sides, which must agree closely: so no pole or jump is
// near.
Maybe real_function(double (*f)(double), const Estimate& x) {
  if (!x.is_real() || x.error > 1e-7) return {};
  const double middle = x.value.real(), step = 4 * x.error, value = f(middle);
  const double spread = std::abs(f(middle - step) - value) + std::abs(f(middle + step) - value);
  if (!(spread < 1e-4 * std::max(1.0, std::abs(value)))) return {};
  return rounded(value, spread + 10 * kRounding * std::abs(value));
}

Maybe function_of(Text name, const std::vector<Estimate>& args) {
  static constexpr std::pair<Text, double (*)(double)> kRealFunctions[] = {
      {"sin", [](double x) { return std::sin(x); }},
      {"cos", [](double x) { return std::cos(x); }},
      {"tan", [](double x) { return std::tan(x); }},
      {"csc", [](double x) { return 1 / std::sin(x); }},
      {"sec", [](double x) { return 1 / std::cos(x); }},
      {"cot", [](double x) { return 1 / std::tan(x); }},
      {"asin", [](double x) { return std::asin(x); }},
      {"acos", [](double x) { return std::acos(x); }},
      {"atan", [](double x) { return std::atan(x); }},
      {"acsc", [](double x) { return std::asin(1 / x); }},
      {"asec", [](double x) { return std::acos(1 / x); }},
      {"acot", [](double x) { return std::atan(1 / x); }},
      {"sinh", [](double x) { return std::sinh(x); }},
      {"cosh", [](double x) { return std::cosh(x); }},
      {"tanh", [](double x) { return std::tanh(x); }},
      {"floor", [](double x) { return std::floor(x); }},
      {"ceiling", [](double x) { return std::ceil(x); }},
      {"factorial", [](double x) { return x > -0.9 ? std::tgamma(x + 1) : NAN; }},
  };
  const Estimate& x = args[0];
  if (name == "exp") return exponential(x);
  if (name == "abs") return rounded(std::abs(x.value), x.error);
  if (name == "log") {
    const Maybe top = logarithm(x), bottom = logarithm(args[1]);
    const Maybe inverse = bottom ? integer_power(*bottom, -1) : bottom;
    return top && inverse ? times(*top, *inverse) : Maybe();
  }
  // A step of 1 is small beside a large value, and would pass for a smooth change.
  if ((name == "floor" || name == "ceiling") && std::abs(x.value) > 1e3) return {};
  for (const auto& [known, f] : kRealFunctions)
    if (name == known) return real_function(f, x);
  return {};
}

Maybe call_of(Text name, const std::vector<Estimate>& args) {
  Estimate phase{arbitrary(name, 0)};
  int salt = 0;
  for (const Estimate& arg : args) {
    phase.value += arbitrary(name, ++salt) * (arg.value.real() + 0.7 * arg.value.imag());
    phase.error += 2 * arg.error + kRounding * (1 + std::abs(arg.value));
  }
  return rounded(1.5 + std::sin(phase.value.real()), phase.error);
}

Maybe combine(const Node& node, const std::vector<Estimate>& args) {
  if (node.kind == Kind::Power) return power_of(args[0], args[1], node.args[1]);
  if (node.kind == Kind::Function) return function_of(node.name, args);
  if (node.kind == Kind::Call) return call_of(node.name, args);
  Maybe total = args[0];
  for (size_t i = 1; i < args.size() && total; ++i)
    total = node.kind == Kind::Add ? rounded(total->value + args[i].value, total->error + args[i].error)
                                   : times(*total, args[i]);
  return total;
}

// A lower bound on the base-10 logarithm of a tower of integers above 1, capped; or 0.
double digits_at_least(const Value& v) {
  constexpr double kCap = 305;
  if (is_integer(v))
    return v->number.is_negative() || v->number.is_zero()
               ? 0
               : std::min(std::log10(v->number.approximate()), kCap);
  if (v->kind == Kind::Function && v->name == "factorial")
    return digits_at_least(v->args[0]) > 2.3 ? kCap : 0;
  if (v->kind != Kind::Power) return 0;
  const double exponent_digits = digits_at_least(v->args[1]);
  return exponent_digits > 0 ? std::min(digits_at_least(v->args[0]) * std::pow(10.0, exponent_digits), kCap)
                             : 0;
}

}  // namespace

std::optional<Estimate> estimate(const Value& scalar, const Point& point) {
  const Node& node = *scalar;
  if (node.kind == Kind::Rational || node.kind == Kind::Float) return rounded(node.number.approximate(), 0);
  if (node.kind == Kind::Hundredth) return rounded(0.01, 0);
  if (node.kind == Kind::Constant) return constant_named(node.name);
  if (node.kind == Kind::Symbol) return symbol_at(node, point);
  if (node.kind == Kind::Derivative) return Estimate{};
  if (node.kind == Kind::Infinity || !is_scalar(scalar)) return {};
  std::vector<Estimate> args;
  args.reserve(node.args.size());
  for (const Value& arg : node.args) {
    const Maybe value = estimate(arg, point);
    if (!value) return {};
    args.push_back(*value);
  }
  return combine(node, args);
}

bool far_apart(const Estimate& a, const Estimate& b, double margin) {
  return std::abs(a.value - b.value) > margin + 1e3 * (a.error + b.error);
}

bool differ_somewhere(const Value& a, const Value& b, double margin) {
  for (int sample = 0; sample < kSamplePoints; ++sample) {
    const Maybe x = estimate(a, {sample}), y = estimate(b, {sample});
    if (x && y && far_apart(*x, *y, margin)) return true;
  }
  return false;
}

std::optional<Estimate> position_on_line(const Value& scalar) {
  if (scalar->kind == Kind::Infinity) return Estimate{scalar->number.approximate() * 1e300};
  if (has(scalar, Kind::Symbol) || has(scalar, Kind::Call) || has(scalar, Kind::Hundredth)) return {};
  if (any_part(scalar, [](const Value& part) { return is_constant(part, "I"); })) return {};
  const Maybe value = estimate(scalar);
  return value && value->is_real() ? value : Maybe();
}

bool is_astronomical(const Value& scalar) { return digits_at_least(scalar) > 300; }

}  // namespace fest
