#include "extract/answer.h"

#include <algorithm>

#include "extract/arithmetic.h"
#include "extract/boxes.h"
#include "extract/candidates.h"
#include "latex/normalize.h"
#include "latex/parse.h"

namespace fest {
namespace {

Answer read_number(const Piece& piece) {
  // A comma is a decimal point unless groups of three digits follow a short whole part.
  std::string digits(piece.text);
  const size_t first = skip_optional(digits, 0, '-'), separator = skip_digits(digits, first);
  const bool grouped = separator - first <= 3 && digits[first] != '0' && at(digits, separator) != '.' &&
                       skip_digits(digits, separator + 1) == separator + 4;
  if (grouped)
    digits.erase(std::remove_if(digits.begin(), digits.end(), [](char c) { return c == ',' || c == ' '; }),
                 digits.end());
  std::replace(digits.begin(), digits.end(), ',', '.');
  digits.erase(0, digits.find_first_not_of('0'));
  if (digits.empty() || digits[0] == '.') digits.insert(0, "0");
  if (has_at(digits, 0, "-0") && is_digit(at(digits, 2)))
    throw Unsure{"a negative number with a leading zero"};
  const Value number = number_from(digits);
  return {piece.percent ? percent_of(number) : number, digits};
}

Answer read_latex(const Piece& piece, Merge merge, Budget& budget) {
  budget.spend(piece.text.size());
  Answer answer{nullptr, normalize(unbox(piece.text, merge), budget)};
  try {
    answer.value = parse_latex(answer.text, budget);
    if (answer.value && piece.percent) answer.value = percent_of(answer.value);
  } catch (const Unsure& unsure) {
    answer = {nullptr, answer.text, unsure.why};
  }
  return answer;
}

// Joined pieces make a set if all of them parse. Otherwise the first stands alone.
Answer read_joined(const Match& match, Budget& budget) {
  std::vector<Answer> answers;
  for (size_t i = 0; i < match.count; ++i) {
    answers.push_back(read_latex(match.pieces[i], Merge::All, budget));
    if (!answers.back().value && !answers.back().unsure) return answers.front();
  }
  std::vector<Value> elements;
  std::string text;
  bool in_written_order = true;
  for (const Answer& answer : answers) {
    if (answer.unsure) throw Unsure{answer.unsure};
    if (answer.value->kind == Kind::Set) {
      elements.insert(elements.end(), answer.value->args.begin(), answer.value->args.end());
      in_written_order = false;
    } else {
      elements.push_back(answer.value);
    }
    text += (text.empty() ? "" : " and ") + answer.text;
  }
  return {set_of(std::move(elements), in_written_order), text};
}

Answer read(const Match& match, Budget& budget) {
  const Piece& first = match.pieces[0];
  if (match.kind == Match::Kind::Number) return read_number(first);
  if (match.kind == Match::Kind::Arithmetic) return {parse_arithmetic(first.text), std::string(first.text)};
  if (match.kind == Match::Kind::Boxes) return read_latex(first, Merge::Neighbours, budget);
  return match.count == 1 ? read_latex(first, Merge::All, budget) : read_joined(match, budget);
}

void refuse_lookalikes(Text text) {
  if (has_lookalikes(text)) throw Unsure{"digits or letters of another script"};
}

}  // namespace

Answer extract_answer(Text text, Budget& budget) {
  refuse_lookalikes(text);
  Candidates candidates(text, budget);
  Answer answer;
  for (const Tier tier : kTiers) {
    for (const Match* match : candidates.in(tier)) {
      Answer candidate = read(*match, budget);
      if (answer.text.empty()) answer.text = std::move(candidate.text);
      // Go on past a candidate that may not parse: a later one could make math-verify drop the text too.
      if (!answer.unsure) answer.unsure = candidate.unsure;
      if (candidate.value) {
        if (!answer.unsure) answer.value = candidate.value;
        return answer;
      }
    }
  }
  return answer;
}

}  // namespace fest
