#include "algebra/natural.h"

#include <algorithm>
#include <numeric>

namespace fest {
namespace {

constexpr uint64_t kBase = 1'000'000'000;
constexpr size_t kLimbDigits = 9;

uint32_t low_limb(uint64_t value) { return static_cast<uint32_t>(value % kBase); }

}  // namespace

Natural::Natural(uint64_t value) {
  for (; value > 0; value /= kBase) limbs_.push_back(low_limb(value));
}

Natural Natural::from_digits(Text digits) {
  Natural result;
  for (size_t end = digits.size(); end > 0;) {
    const size_t begin = end - std::min(end, kLimbDigits);
    uint32_t limb = 0;
    for (char digit : slice(digits, begin, end)) limb = limb * 10 + static_cast<uint32_t>(digit - '0');
    result.limbs_.push_back(limb);
    end = begin;
  }
  result.trim();
  return result;
}

void Natural::trim() {
  while (!limbs_.empty() && limbs_.back() == 0) limbs_.pop_back();
}

uint64_t Natural::small() const { return limb(1) * kBase + limb(0); }

std::string Natural::digits() const {
  if (is_zero()) return "0";
  std::string result = std::to_string(limbs_.back());
  for (size_t i = limbs_.size() - 1; i-- > 0;) result += std::to_string(kBase + limbs_[i]).substr(1);
  return result;
}

// The value in units of limb `top`, from that limb's neighbours.
double Natural::leading_from(size_t top) const {
  const auto part = [this](size_t i) { return static_cast<double>(limb(i)); };
  return part(top + 1) * 1e9 + part(top) + part(top - 1) / 1e9 + part(top - 2) / 1e18;
}

std::pair<double, int> Natural::scientific() const {
  if (is_small()) return {static_cast<double>(small()), 0};
  const size_t top = limbs_.size() - 1;
  return {leading_from(top), static_cast<int>(top * kLimbDigits)};
}

bool operator<(const Natural& a, const Natural& b) {
  if (a.limbs_.size() != b.limbs_.size()) return a.limbs_.size() < b.limbs_.size();
  return std::lexicographical_compare(a.limbs_.rbegin(), a.limbs_.rend(), b.limbs_.rbegin(), b.limbs_.rend());
}

Natural operator+(const Natural& a, const Natural& b) {
  Natural sum;
  uint64_t carry = 0;
  for (size_t i = 0; i < std::max(a.limbs_.size(), b.limbs_.size()) || carry > 0; ++i, carry /= kBase) {
    carry += a.limb(i) + b.limb(i);
    sum.limbs_.push_back(low_limb(carry));
  }
  return sum;
}

Natural operator-(const Natural& a, const Natural& b) {
  Natural difference = a;
  uint64_t borrow = 0;
  for (size_t i = 0; i < a.limbs_.size(); ++i) {
    const uint64_t limb = kBase + a.limb(i) - b.limb(i) - borrow;
    difference.limbs_[i] = low_limb(limb);
    borrow = limb < kBase;
  }
  difference.trim();
  return difference;
}

Natural operator*(const Natural& a, const Natural& b) {
  Natural product;
  product.limbs_.assign(a.limbs_.size() + b.limbs_.size(), 0);
  for (size_t i = 0; i < a.limbs_.size(); ++i) {
    uint64_t carry = 0;
    for (size_t j = 0; j < b.limbs_.size() || carry > 0; ++j, carry /= kBase) {
      carry += product.limbs_[i + j] + a.limb(i) * b.limb(j);
      product.limbs_[i + j] = low_limb(carry);
    }
  }
  product.trim();
  return product;
}

std::pair<Natural, Natural> divide(const Natural& dividend, const Natural& divisor) {
  if (dividend < divisor) return {0, dividend};
  if (dividend.is_small()) return {dividend.small() / divisor.small(), dividend.small() % divisor.small()};
  const size_t top = divisor.limbs_.size() - 1, steps = dividend.limbs_.size() - top;
  Natural quotient, remainder;
  quotient.limbs_.resize(steps);
  remainder.limbs_.assign(dividend.limbs_.begin() + static_cast<std::ptrdiff_t>(steps),
                          dividend.limbs_.end());
  for (size_t i = steps; i-- > 0;) {
    remainder.limbs_.insert(remainder.limbs_.begin(), dividend.limbs_[i]);
    remainder.trim();
    // The estimate is within one of the limb, so start just below it and count up.
    auto limb =
        static_cast<uint32_t>(std::max(remainder.leading_from(top) / divisor.leading_from(top) - 1, 0.0));
    for (remainder = remainder - divisor * limb; !(remainder < divisor); ++limb)
      remainder = remainder - divisor;
    quotient.limbs_[i] = limb;
  }
  quotient.trim();
  return {quotient, remainder};
}

Natural gcd(Natural a, Natural b) {
  while (!b.is_zero()) {
    if (a.is_small() && b.is_small()) return std::gcd(a.small(), b.small());
    a = std::exchange(b, divide(a, b).second);
  }
  return a;
}

}  // namespace fest
