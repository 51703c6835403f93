#include "algebra/rational.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "bounds.h"

namespace fest {
namespace {

// Euclid's algorithm is quadratic in the shorter number, with a large constant.
constexpr size_t kMaxReducedDigits = 300;

}  // namespace

Rational::Rational(int64_t value)
    : negative_(value < 0), numerator_(static_cast<uint64_t>(std::abs(value))) {}

Rational::Rational(bool negative, Natural numerator, Natural denominator)
    : negative_(negative && !numerator.is_zero()), numerator_(std::move(numerator)) {
  if (denominator.is_zero()) throw Unsure{"a division by zero"};
  const size_t top = numerator_.rough_digits(), bottom = denominator.rough_digits();
  if (std::max(top, bottom) > kMaxDigits + 9 || std::min(top, bottom) > kMaxReducedDigits)
    throw Unsure{"too many digits"};
  if (denominator.is_one()) return;
  const Natural common = gcd(numerator_, denominator);
  if (!common.is_one()) {
    numerator_ = divide(numerator_, common).first;
    denominator = divide(denominator, common).first;
  }
  if (!denominator.is_one()) denominator_ = std::move(denominator);
}

std::optional<int64_t> Rational::small_integer() const {
  if (!is_integer() || !numerator_.is_small()) return {};
  const auto size = static_cast<int64_t>(numerator_.small());
  return negative_ ? -size : size;
}

Rational Rational::operator-() const {
  Rational result = *this;
  result.negative_ = !negative_ && !is_zero();
  return result;
}

Rational Rational::floor() const {
  if (is_integer()) return *this;
  return {negative_, divide(numerator_, denominator_).first + Natural(negative_), 1};
}

Rational Rational::power(int64_t exponent) const {
  Rational result = 1, square = exponent < 0 ? Rational(1) / *this : *this;
  for (int64_t left = std::abs(exponent); left > 0; left /= 2) {
    if (left % 2 == 1) result = result * square;
    if (left > 1) square = square * square;
  }
  return result;
}

double Rational::approximate() const {
  const auto [top, top_exponent] = numerator_.scientific();
  const auto [bottom, bottom_exponent] = is_integer() ? std::pair(1.0, 0) : denominator_.scientific();
  const double size = top / bottom * std::pow(10.0, top_exponent - bottom_exponent);
  return negative_ ? -size : size;
}

std::string Rational::text() const {
  return (negative_ ? "-" : "") + numerator_.digits() + (is_integer() ? "" : "/" + denominator_.digits());
}

Rational operator+(const Rational& a, const Rational& b) {
  const Natural left = a.numerator() * b.denominator(), right = b.numerator() * a.denominator();
  const Natural bottom = a.denominator() * b.denominator();
  if (a.is_negative() == b.is_negative()) return {a.is_negative(), left + right, bottom};
  if (left < right) return {b.is_negative(), right - left, bottom};
  return {a.is_negative(), left - right, bottom};
}

Rational operator*(const Rational& a, const Rational& b) {
  return {a.is_negative() != b.is_negative(), a.numerator() * b.numerator(),
          a.denominator() * b.denominator()};
}

Rational operator/(const Rational& a, const Rational& b) {
  return {a.is_negative() != b.is_negative(), a.numerator() * b.denominator(),
          a.denominator() * b.numerator()};
}

}  // namespace fest
