#include "equality/scalars.h"

#include <cmath>

#include "bounds.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

constexpr int kFineDigits = 6;           // that a decimal needs to stand for an exact gold
constexpr double kOneDigitError = 0.02;  // half a unit would let 0.54 pass for 0.5

enum class Agreement { Yes, No, Likely, Undefined, Unknown };

// The same on every machine.
int64_t arbitrary(Text name, int salt, int64_t low, int64_t high) {
  uint64_t state = 0x9E3779B97F4A7C15 * static_cast<uint64_t>(salt + 1);
  for (const char c : name) state = (state ^ static_cast<unsigned char>(c)) * 0x100000001B3;
  for (int round = 0; round < 2; ++round) state = (state ^ state >> 31) * 0xBF58476D1CE4E5B9;
  return low + static_cast<int64_t>((state >> 11) % static_cast<uint64_t>(high - low + 1));
}

// The values at which expressions are compared. Variables are positive, as lengths and masses are, unless an
// absolute value shows that their sign matters. In a counting formula, such as floor(n/2), they are whole.
class Samples {
 public:
  Samples(const Expr& a, const Expr& b) {
    for (const Expr* side : {&a, &b}) {
      collect_symbols(*side, symbols_);
      is_signed_ |= has(*side, Kind::Function, "abs");
      is_counting_ |= any_part(*side, [](const Expr& x) {
        if (x.kind == Kind::Power) return is_number(x.args[0], -1);
        return x.kind == Kind::Function &&
               is_among(x.text, "floor ceil factorial factorial2 binom mod gcd lcm sum prod max min");
      });
    }
  }

  int count() const { return symbols_.empty() ? 1 : is_counting_ ? 30 : is_signed_ ? 16 : 6; }

  Expr at(const Expr& x, int sample) const {
    if (x.kind == Kind::Symbol && symbols_.count(x.text))
      return {Kind::Number, std::string(kSampled), {}, value_of(x.text, sample)};
    Expr result{x.kind, x.text, {}, x.number};
    Samples inner = binds_a_variable(x) ? *this : Samples();
    if (binds_a_variable(x)) inner.symbols_.erase(x.args[1].text);
    for (const Expr& arg : x.args)
      result.args.push_back((binds_a_variable(x) && result.args.size() < 2 ? inner : *this).at(arg, sample));
    if (x.kind != Kind::Call) return result;
    // An unknown function is a fixed arbitrary one.
    Expr call = node(Kind::Sum, "", number(Rational(arbitrary(x.text, 0, 100, 999)) / 211));
    for (Expr& arg : result.args) {
      const Rational shift = Rational(arbitrary(x.text, static_cast<int>(call.args.size()), 100, 999)) / 223;
      call.args.push_back(raised(node(Kind::Sum, "", std::move(arg), number(shift)), number(-1)));
    }
    return call;
  }

 private:
  Samples() = default;

  Rational value_of(Text name, int sample) const {
    constexpr int64_t kRanges[3][2] = {{100, 900}, {1100, 2900}, {3000, 9000}};
    const auto [low, high] = kRanges[sample % 3];
    const int sign = is_signed_ && sample >= 3 && arbitrary(name, -sample, 0, 1) ? -1 : 1;
    if (is_counting_ && !is_among(name, "x y z t")) return sign * arbitrary(name, sample, 2, 6 + sample);
    return Rational(sign * arbitrary(name, sample, low, high)) / 1009;
  }

  std::set<std::string> symbols_;
  bool is_signed_ = false, is_counting_ = false;
};

Agreement constants_agree(const Expr& a, const Expr& b, bool must_be_real, Means& means) {
  if (const auto x = exact(a, means))
    if (const auto y = exact(b, means)) return *x == *y ? Agreement::Yes : Agreement::No;
  const Approximation x = approximate(a, means), y = approximate(b, means);
  if (x.state == State::Undefined || y.state == State::Undefined) return Agreement::Undefined;
  if (x.state != State::Finite || y.state != State::Finite) {
    const auto is_below = [](const Approximation& low, const Approximation& high) {
      return high.state == State::Huge && low.state == State::Finite && std::abs(low.value) < 1e200;
    };
    return is_below(x, y) || is_below(y, x) ? Agreement::No : Agreement::Unknown;
  }
  if (must_be_real && !(x.is_real() && y.is_real())) return Agreement::Undefined;
  const double error = x.error + y.error, size = std::max(std::abs(x.value), std::abs(y.value));
  if (std::abs(x.value - y.value) > 20 * error) return Agreement::No;
  // Each must be zero within its own error, or sin(pi) would pass for every tiny gold.
  const auto may_be_zero = [](const Approximation& z) {
    return std::abs(z.value) <= 20 * z.error && z.error < 1e-12;
  };
  const bool is_sharp = error <= 1e-11 * size || (may_be_zero(x) && may_be_zero(y));
  if (!is_sharp) return Agreement::Unknown;
  return x.lost_a_term || y.lost_a_term ? Agreement::Likely : Agreement::Yes;
}

bool identically_equal(const Expr& a, const Expr& b, Means& means) {
  const std::string shape = shape_of(a);
  means.spend(200 + 20 * shape.size());
  if (shape == shape_of(b)) return true;
  if (has(a, Kind::Function, "pm") || has(b, Kind::Function, "pm")) return false;
  const Samples samples(a, b);
  // Off the real domain, branches of roots and logarithms would part expressions that are equal on it.
  const bool is_complex = samples.count() == 1 || has(a, Kind::Constant, "i") || has(b, Kind::Constant, "i");
  for (const bool must_be_real : {!is_complex, false}) {
    std::vector<int> unknown;
    int agreed = 0;
    for (int sample = 0; sample < samples.count(); ++sample) {
      means.spend(20 * shape.size());
      const Agreement agreement =
          constants_agree(samples.at(a, sample), samples.at(b, sample), must_be_real, means);
      if (agreement == Agreement::No) return false;
      if (agreement == Agreement::Yes) ++agreed;
      if ((agreement == Agreement::Unknown || agreement == Agreement::Likely) && unknown.size() < 3)
        unknown.push_back(sample);
    }
    if (agreed >= 2) return true;  // a term that was lost at one point would have shown at these
    if (!unknown.empty() && !means.oracle) throw Unsure{"a value that floating point cannot settle"};
    for (const int sample : unknown)
      if (!means.oracle(as_json(samples.at(a, sample)), as_json(samples.at(b, sample)))) return false;
    if (agreed || !unknown.empty()) return true;
  }
  return false;
}

// Whether `value` becomes `decimal` when it is rounded to that one's last digit, halves away from zero.
bool rounds_to(const Expr& value, const Expr& decimal, Means& means) {
  if (!is_constant(value)) return false;
  const Expr unit = raised(number(10), number(decimal.place));
  const Expr excess = over(minus(value, decimal), decimal.number.is_negative() ? negated(unit) : unit);
  const std::optional<double> units = position_of(excess, means);
  if (!units || *units < -0.5 - 1e-12 || *units >= 0.5 - 1e-12) return false;
  return decimal.digits > 1 ||
         std::abs(*units) <
             (kOneDigitError - 1e-12) * std::abs(position_of(over(decimal, unit), means).value_or(0));
}

bool is_zero_everywhere(const Expr& x, Means& means) { return identically_equal(x, number(0), means); }

}  // namespace

std::optional<double> position_of(const Expr& scalar, Means& means) {
  if (scalar.kind == Kind::Infinity) return scalar.number.is_negative() ? -INFINITY : INFINITY;
  if (!is_constant(scalar)) return {};
  const Approximation near = approximate(scalar, means);
  return near.is_real() ? std::optional(near.value.real()) : std::nullopt;
}

bool scalars_equal(const Expr& gold, const Expr& given, Means& means) {
  if (gold.kind == Kind::Number && given.kind == Kind::Number && gold.number == given.number) return true;
  if (gold.digits > 0 && rounds_to(given, gold, means)) return true;
  if (gold.digits == 0 && given.digits >= kFineDigits) {
    const std::optional<Rational> value = exact(gold, means);
    if (!(value && value->is_integer()) && rounds_to(gold, given, means)) return true;
  }
  return identically_equal(gold, given, means);
}

int proportion(const Expr& a, const Expr& b, Means& means) {
  const Samples samples(a, b);
  for (int sample = 0; sample < samples.count() && samples.count() > 1; ++sample) {
    const Expr ratio = over(samples.at(a, sample), samples.at(b, sample));
    const Approximation near = approximate(ratio, means);
    if (!near.is_real() || std::abs(near.value) <= 100 * near.error) continue;
    return identically_equal(a, times(ratio, b), means) ? (near.value.real() > 0 ? 1 : -1) : 0;
  }
  return 0;
}

bool same_zeros(const Expr& a, const Expr& b, Means& means) {
  if (proportion(a, b, means) != 0) return true;
  // Or both are linear in one variable, and give it the same value.
  std::set<std::string> symbols;
  collect_symbols(a, symbols);
  for (const std::string& name : symbols) {
    const auto at = [&](const Expr& x, int value) { return substituted(x, name, number(value)); };
    const auto slope = [&](const Expr& x) { return minus(at(x, 2), at(x, 1)); };
    const auto is_linear = [&](const Expr& x) {
      const Expr line =
          node(Kind::Sum, "", at(x, 1), times(slope(x), minus({Kind::Symbol, name}, number(1))));
      return identically_equal(x, line, means) && !is_zero_everywhere(slope(x), means);
    };
    if (is_linear(a) && is_linear(b))
      return identically_equal(times(at(a, 1), slope(b)), times(at(b, 1), slope(a)), means);
  }
  return false;
}

}  // namespace fest::math
