// Finds numbers ("$1,200.50", "12%") and arithmetic ("3/4") in running text.
#pragma once

#include <optional>
#include <vector>

#include "bounds.h"
#include "extract/match.h"

namespace fest {

// A match begins with the white space or "=" before it, or at the start of the text.
class PlainMath {
 public:
  PlainMath(Text text, Budget& budget) : text_(text), budget_(budget) {}

  // Arithmetic if there is any at `i`, or else a number.
  std::optional<Match> match_at(size_t i, Then then);
  // The same, after any white space.
  std::optional<Match> match_after_spaces(size_t i, Then then);
  // All arithmetic and all numbers. Matches of one kind do not overlap.
  void find_all(std::vector<Match>& matches);

 private:
  size_t after_lead(size_t i) const;
  size_t accept(size_t end, Then then);
  void measure_run(size_t digit);
  std::optional<Match> arithmetic_at(size_t i, Then then);
  std::optional<Match> number_at(size_t i, Then then);
  bool end_number(Match& match, size_t begin, size_t end, Then then);
  bool end_in_digits(Match& match, size_t begin, size_t digits, Then then);

  Text text_;
  Budget& budget_;
  // The last run of arithmetic characters, kept so that a long list of numbers costs one pass.
  size_t run_begin_ = kNone, run_end_ = 0, run_operator_ = kNone;
};

}  // namespace fest
