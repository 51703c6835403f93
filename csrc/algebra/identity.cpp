#include "algebra/identity.h"

#include <map>

#include "algebra/exact.h"

namespace fest {
namespace {

constexpr size_t kMaxTerms = 64;
constexpr int64_t kMaxExpandedPower = 12;
constexpr uint64_t kMaxRadicand = 1'000'000'000;

// A prime (or -1) under a root, or else something opaque named by its key.
struct Base {
  int64_t prime = 0;
  std::string key;

  bool operator<(const Base& other) const {
    return prime != other.prime ? prime < other.prime : key < other.key;
  }
  bool operator==(const Base& other) const { return prime == other.prime && key == other.key; }
};

using Monomial = std::map<Base, Rational>;        // to exponents; a prime's lies between 0 and 1
using Polynomial = std::map<Monomial, Rational>;  // to coefficients, none of them zero

struct Fraction {
  Polynomial top, bottom = {{Monomial(), 1}};
};

Fraction constant_fraction(const Rational& number) {
  return {number.is_zero() ? Polynomial() : Polynomial{{Monomial(), number}}};
}

class Expander {
 public:
  explicit Expander(Budget& budget) : budget_(budget) {}

  bool equal(const Value& a, const Value& b) {
    const Fraction x = expand(a), y = expand(b);
    return !x.bottom.empty() && !y.bottom.empty() && times(x.top, y.bottom) == times(y.top, x.bottom);
  }

 private:
  void add_term(Polynomial& sum, const Monomial& monomial, const Rational& coefficient) {
    Rational& total = sum[monomial];
    budget_.spend(cost_of(total, coefficient) + 200 * monomial.size());
    total = total + coefficient;
    if (total.is_zero()) sum.erase(monomial);
    if (sum.size() > kMaxTerms) throw Unsure{"too many terms"};
  }

  // Whole powers of a prime move into the coefficient.
  void multiply_in(Monomial& monomial, Rational& coefficient, const Base& base, const Rational& exponent) {
    Rational& total = monomial[base];
    budget_.spend(cost_of(total, exponent) + base.key.size());
    total = total + exponent;
    if (base.prime != 0) {
      const Rational whole = total.floor();
      const auto factor = exact_value(power(rational(base.prime), rational(whole)), budget_);
      if (!factor) throw Unsure{"too many digits"};
      coefficient = coefficient * *factor;
      total = total - whole;
    }
    if (total.is_zero()) monomial.erase(base);
  }

  Polynomial times(const Polynomial& a, const Polynomial& b) {
    Polynomial product;
    for (const auto& [left, left_coefficient] : a) {
      for (const auto& [right, right_coefficient] : b) {
        budget_.spend(cost_of(left_coefficient, right_coefficient));
        Monomial monomial = left;
        Rational coefficient = left_coefficient * right_coefficient;
        for (const auto& [base, exponent] : right) multiply_in(monomial, coefficient, base, exponent);
        add_term(product, monomial, coefficient);
      }
    }
    return product;
  }

  Fraction times(const Fraction& a, const Fraction& b) {
    return {times(a.top, b.top), times(a.bottom, b.bottom)};
  }

  Fraction plus(const Fraction& a, const Fraction& b) {
    const bool shared = a.bottom == b.bottom;
    Fraction sum = shared ? a : Fraction{times(a.top, b.bottom), times(a.bottom, b.bottom)};
    for (const auto& [monomial, coefficient] : shared ? b.top : times(b.top, a.bottom))
      add_term(sum.top, monomial, coefficient);
    return sum;
  }

  static Fraction variable(Base base, const Rational& exponent) {
    if (exponent.is_zero()) return constant_fraction(1);
    return {Polynomial{{Monomial{{std::move(base), exponent}}, 1}}};
  }

  Fraction opaque(const Value& value, const Rational& exponent) {
    Base base{0, unordered_key(value)};
    budget_.spend(20 * base.key.size());
    return variable(std::move(base), exponent);
  }

  // n^exponent, by n's prime factors.
  Fraction root(uint64_t n, const Rational& exponent) {
    Monomial monomial;
    Rational coefficient = 1;
    for (uint64_t prime = 2; n > 1; ++prime) {
      budget_.spend(1);
      if (prime * prime > n) prime = n;
      for (; n % prime == 0; n /= prime)
        multiply_in(monomial, coefficient, {static_cast<int64_t>(prime), {}}, exponent);
    }
    return {Polynomial{{monomial, coefficient}}};
  }

  Fraction expand_power(const Value& whole) {
    const Value& base = whole->args[0];
    const auto exponent = exact_value(whole->args[1], budget_);
    if (!exponent) return opaque(whole, 1);
    if (base->kind == Kind::Symbol || is_constant(base, "pi")) return opaque(base, *exponent);
    if (const auto n = exponent->small_integer(); n && *n != 0 && std::abs(*n) <= kMaxExpandedPower) {
      Fraction factor = expand(base), product = constant_fraction(1);
      if (*n < 0) std::swap(factor.top, factor.bottom);
      if (factor.bottom.empty()) throw Unsure{"a division by zero"};
      for (int64_t k = 0; k < std::abs(*n); ++k) product = times(product, factor);
      return product;
    }
    const auto number = exact_value(base, budget_);
    if (!number || number->is_negative() || number->is_zero() ||
        Natural(kMaxRadicand) < number->numerator() || Natural(kMaxRadicand) < number->denominator())
      return opaque(whole, 1);
    return times(root(number->numerator().small(), *exponent),
                 root(number->denominator().small(), -*exponent));
  }

  Fraction expand(const Value& value) {
    if (const auto number = exact_value(value, budget_)) return constant_fraction(*number);
    if (is_constant(value, "I")) return variable({-1, {}}, Rational(1) / 2);
    if (value->kind == Kind::Power) return expand_power(value);
    if (value->kind != Kind::Add && value->kind != Kind::Multiply) return opaque(value, 1);
    Fraction total = expand(value->args[0]);
    for (size_t i = 1; i < value->args.size(); ++i) {
      const Fraction next = expand(value->args[i]);
      total = value->kind == Kind::Add ? plus(total, next) : times(total, next);
    }
    return total;
  }

  Budget& budget_;
};

}  // namespace

bool equal_when_expanded(const Value& a, const Value& b, Budget& budget) {
  return Expander(budget).equal(a, b);
}

}  // namespace fest
