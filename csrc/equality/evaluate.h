// The value of a scalar without variables: exact if it is rational, else in floating point.
#pragma once

#include <complex>
#include <functional>
#include <optional>

#include "reading/expr.h"

namespace fest::math {

// Thrown when a comparison has used up its work.
struct Overrun {};

// What one comparison may spend, and whom it may ask.
class Means {
 public:
  // Whether two scalars, each `as_json`, are equal. Only a worker has one: SymPy.
  using Oracle = std::function<bool(const std::string&, const std::string&)>;

  explicit Means(Oracle ask = {}) : oracle(std::move(ask)), left_(oracle ? 2'000'000'000 : 20'000'000) {}

  void spend(size_t steps) {
    if (steps > left_) throw Overrun{};
    left_ -= steps;
  }

  const Oracle oracle;

 private:
  size_t left_;
};

std::optional<Rational> exact(const Expr& constant, Means& means);

constexpr Text kSampled = "sampled";  // the text of a number that stands in for a variable

enum class State { Finite, Huge, Undefined, Unknown };

struct Approximation {
  std::complex<double> value = 0;
  double error = 0;
  bool lost_a_term = false;  // a part or a digit is too small to show in it, so agreement proves little
  State state = State::Finite;

  bool is_real() const { return state == State::Finite && std::abs(value.imag()) <= 100 * error; }
};

Approximation approximate(const Expr& constant, Means& means);

}  // namespace fest::math
