// Whole numbers from zero up, of any length.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "text.h"

namespace fest {

class Natural {
 public:
  Natural(uint64_t value = 0);
  static Natural from_digits(Text digits);

  bool is_zero() const { return limbs_.empty(); }
  bool is_one() const { return limbs_.size() == 1 && limbs_[0] == 1; }
  bool is_small() const { return limbs_.size() <= 2; }  // below 10^18
  uint64_t small() const;
  size_t rough_digits() const { return 9 * limbs_.size(); }
  std::string digits() const;
  // The value is about first * 10^second.
  std::pair<double, int> scientific() const;

  friend bool operator==(const Natural& a, const Natural& b) { return a.limbs_ == b.limbs_; }
  friend bool operator<(const Natural& a, const Natural& b);
  friend Natural operator+(const Natural& a, const Natural& b);
  friend Natural operator-(const Natural& a, const Natural& b);  // needs a >= b
  friend Natural operator*(const Natural& a, const Natural& b);
  // Quotient and remainder; `divisor` must not be zero.
  friend std::pair<Natural, Natural> divide(const Natural& dividend, const Natural& divisor);

 private:
  uint64_t limb(size_t i) const { return i < limbs_.size() ? limbs_[i] : 0; }
  double leading_from(size_t top) const;
  void trim();

  std::vector<uint32_t> limbs_;  // base 10^9, lowest first, no zero on top
};

Natural gcd(Natural a, Natural b);

}  // namespace fest
