// Ends are tried longest first, as math-verify's patterns try them. So where "=" may not follow,
// "123 = " gives 12.
#include "extract/plain.h"

#include "extract/scan.h"

namespace fest {
namespace {

bool is_operator(Text text, size_t i) {
  return is_one_of(at(text, i), "+-*/^()") || has_at(text, i, "×") || has_at(text, i, "÷");
}

bool is_arithmetic(Text text, size_t i) {
  return is_digit(at(text, i)) || at(text, i) == '.' || space_at(text, i) || is_operator(text, i);
}

bool is_currency(char32_t c) {
  return c == '$' || c == U'£' || c == U'¥' || c == U'฿' || (c >= U'₡' && c <= U'₿');
}

// What may stand between a match's lead and its first digit.
bool is_sign(Text text, size_t i) {
  const char c = text[i];
  return is_one_of(c, "-(*.$") || (!is_ascii(c) && is_currency(code_point(text, i)));
}

bool is_thousands_group(Text text, size_t i) {
  return is_one_of(at(text, i), " ,") && is_digit(at(text, i + 1)) && is_digit(at(text, i + 2)) &&
         is_digit(at(text, i + 3));
}

}  // namespace

size_t PlainMath::after_lead(size_t i) const {
  const size_t lead = at(text_, i) == '=' ? 1 : space_at(text_, i);
  if (lead == 0 && i != 0) return kNone;
  return has_at(text_, i + lead, "**") ? i + lead + 2 : i + lead;
}

// Where the match ends once `then` is met, or kNone.
size_t PlainMath::accept(size_t end, Then then) {
  budget_.spend(1);
  if (then == Then::Anything) return end;
  if (then == Then::IHope) return after_i_hope(text_, end);
  const size_t next = skip_spaces(text_, end);
  budget_.spend(next - end);
  return at(text_, next) == '=' ? kNone : end;
}

void PlainMath::measure_run(size_t digit) {
  const bool known = digit >= run_begin_ && digit < run_end_;
  if (known && digit < run_operator_) return;
  run_begin_ = digit;
  if (!known) {
    for (run_end_ = digit; is_arithmetic(text_, run_end_);) run_end_ = next_char(text_, run_end_);
    budget_.spend(run_end_ - digit);
  }
  for (run_operator_ = digit; run_operator_ < run_end_ && !is_operator(text_, run_operator_);)
    ++run_operator_;
  budget_.spend(run_operator_ - digit);
}

std::optional<Match> PlainMath::arithmetic_at(size_t i, Then then) {
  const size_t begin = after_lead(i);
  if (begin == kNone) return {};
  const size_t digit = skip_optional(text_, skip_optional(text_, skip_optional(text_, begin, '-'), '('), '-');
  if (!is_digit(at(text_, digit))) return {};
  measure_run(digit);
  // At least one character follows the first operator.
  for (size_t end = run_end_; end > next_char(text_, run_operator_); end = previous_char(text_, end)) {
    budget_.spend(1);
    const size_t closer = is_one_of(at(text_, end), ".,:)$") ? 1 : space_at(text_, end);
    if (closer == 0 && end != text_.size()) continue;
    const size_t stop = accept(end + closer, then);
    if (stop != kNone) return Match{Match::Kind::Arithmetic, i, stop, {Piece{slice(text_, begin, end)}}, 1};
  }
  return {};
}

bool PlainMath::end_number(Match& match, size_t begin, size_t end, Then then) {
  const size_t word = skip_spaces(text_, end);
  budget_.spend(word - end);
  for (Text percent : {"%", "percent", "Percent", "percentage", "Percentage", "pct", "Pct"}) {
    if (has_at(text_, word, percent) && (match.end = accept(word + percent.size(), then)) != kNone) {
      match.pieces[0] = {slice(text_, begin, end), true};
      return true;
    }
  }
  match.pieces[0] = {slice(text_, begin, end), false};
  return (match.end = accept(end, then)) != kNone;
}

bool PlainMath::end_in_digits(Match& match, size_t begin, size_t digits, Then then) {
  const size_t last = skip_digits(text_, digits);
  budget_.spend(last - digits);
  for (size_t end = last; end > digits; --end)
    if (end_number(match, begin, end, then)) return true;
  return false;
}

std::optional<Match> PlainMath::number_at(size_t i, Then then) {
  size_t begin = after_lead(i);
  if (begin == kNone) return {};
  if (is_currency(code_point(text_, begin))) begin = next_char(text_, begin);
  const size_t digits = skip_optional(text_, begin, '-'), whole_end = skip_digits(text_, digits);
  if (whole_end == digits && at(text_, begin) != '.') return {};

  Match match{Match::Kind::Number, i, 0, {}, 1};
  if (whole_end == digits)
    return end_in_digits(match, begin, begin + 1, then) ? match : std::optional<Match>();
  if (whole_end - digits <= 3 && text_[digits] != '0') {
    size_t end = whole_end;
    while (is_thousands_group(text_, end)) end += 4;
    for (; end > whole_end; end -= 4) {
      if (at(text_, end) == '.' && end_in_digits(match, begin, end + 1, then)) return match;
      if (end_number(match, begin, end, then)) return match;
    }
  }
  if (is_one_of(at(text_, whole_end), ".,") && end_in_digits(match, begin, whole_end + 1, then)) return match;
  if (end_in_digits(match, begin, digits, then)) return match;
  return {};
}

std::optional<Match> PlainMath::match_at(size_t i, Then then) {
  const auto arithmetic = arithmetic_at(i, then);
  return arithmetic ? arithmetic : number_at(i, then);
}

std::optional<Match> PlainMath::match_after_spaces(size_t i, Then then) {
  const size_t end = skip_spaces(text_, i);
  budget_.spend(end - i);
  const auto match = match_at(end, then);
  return match || end == i ? match : match_at(previous_char(text_, end), then);
}

// Every match has a digit within a few signs of its start, so the search goes from digit to digit.
void PlainMath::find_all(std::vector<Match>& matches) {
  const auto digit = [](auto byte, auto) { return (byte >= '0') & (byte <= '9'); };
  size_t arithmetic_taken = 0, number_taken = 0;
  const auto add = [&matches](const std::optional<Match>& match, size_t& taken) {
    if (!match) return;
    matches.push_back(*match);
    taken = match->end;
  };
  for (size_t i = scan(text_, 0, digit); i < text_.size(); i = scan(text_, skip_digits(text_, i), digit)) {
    size_t lead = i;
    while (lead > 0 && is_sign(text_, lead = previous_char(text_, lead))) continue;
    if (after_lead(lead) == kNone) continue;
    if (lead >= arithmetic_taken) add(arithmetic_at(lead, Then::Anything), arithmetic_taken);
    if (lead >= number_taken) add(number_at(lead, Then::Anything), number_taken);
  }
}

}  // namespace fest
