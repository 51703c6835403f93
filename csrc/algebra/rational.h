// Exact fractions in lowest terms. An operation whose result would be too long throws Unsure.
#pragma once

#include <optional>
#include <string>

#include "algebra/natural.h"

namespace fest {

class Rational {
 public:
  Rational(int64_t value = 0);
  Rational(bool negative, Natural numerator, Natural denominator);

  const Natural& numerator() const { return numerator_; }
  Natural denominator() const { return is_integer() ? Natural(1) : denominator_; }
  bool is_negative() const { return negative_; }
  bool is_zero() const { return numerator_.is_zero(); }
  bool is_integer() const { return denominator_.is_zero(); }
  std::optional<int64_t> small_integer() const;
  size_t rough_digits() const { return numerator_.rough_digits() + denominator_.rough_digits(); }

  Rational operator-() const;
  Rational abs() const { return negative_ ? -*this : *this; }
  Rational floor() const;
  Rational power(int64_t exponent) const;
  double approximate() const;
  std::string text() const;  // "-3" or "1/2"

  friend bool operator==(const Rational& a, const Rational& b) {
    return a.negative_ == b.negative_ && a.numerator_ == b.numerator_ && a.denominator_ == b.denominator_;
  }

 private:
  bool negative_ = false;
  Natural numerator_;
  Natural denominator_;  // zero stands for 1, which spares integers an allocation
};

Rational operator+(const Rational& a, const Rational& b);
Rational operator*(const Rational& a, const Rational& b);
Rational operator/(const Rational& a, const Rational& b);
inline Rational operator-(const Rational& a, const Rational& b) { return a + -b; }
inline bool operator!=(const Rational& a, const Rational& b) { return !(a == b); }
inline bool operator<(const Rational& a, const Rational& b) { return (a - b).is_negative(); }

}  // namespace fest
