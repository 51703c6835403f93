// How the native side gives up, and the limits that make it do so.
#pragma once

#include <cstddef>

namespace fest {

// Thrown wherever math-verify's behaviour is not established, or a limit is reached.
struct Unsure {
  const char* why;
};

constexpr size_t kMaxLatexBytes = 8192;
// Well inside Python's recursion limit, past which math-verify's parser fails where ours would not.
constexpr size_t kMaxTokens = 600;
constexpr int kMaxNesting = 16;
// Python refuses to read an integer of more than 4,300 digits.
constexpr size_t kMaxDigits = 4000;

// Every loop that could be worse than linear pays from this, so the whole is linear in the text.
class Budget {
 public:
  explicit Budget(size_t text_bytes) : left_(2'000'000 + 200 * text_bytes) {}

  void spend(size_t steps) {
    if (steps > left_) throw Unsure{"too much work"};
    left_ -= steps;
  }

 private:
  size_t left_;
};

// Counts one level of recursion for as long as it lives.
class Nested {
 public:
  Nested(int& depth, int limit) : depth_(depth) {
    if (depth_ >= limit) throw Unsure{"nested too deeply"};
    ++depth_;
  }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

}  // namespace fest
