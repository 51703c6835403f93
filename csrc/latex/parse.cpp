#include "latex/parse.h"

#include "latex/reader.h"

namespace fest {
namespace {

bool looks_complex(Text latex) {
  for (size_t i = 0; i < latex.size(); ++i) {
    if (latex[i] == 'i' && !is_letter(at(latex, i - 1)) && !is_letter(at(latex, i + 1)) &&
        has_word_at(latex, i, "i"))
      return true;
    if (latex[i] != '\\') continue;
    if (has_word_at(latex, i + 1, "imath")) return true;
    if (after_any(latex, i,
                  {"\\mathbb{C}", "\\det", "\\arg{", "\\Re{", "\\Im{", "\\text{Re}", "\\text{Im}",
                   "\\text{rank}", "\\operatorname{Re}", "\\operatorname{Im}", "\\operatorname{tr}",
                   "\\operatorname{rank}"}) != kNone)
      return true;
  }
  return false;
}

// "1,234,567.8" is one number, though "1, 234" is two.
Value number_with_commas(Text latex) {
  const size_t first = skip_optional(latex, 0, '-'), lead_end = skip_digits(latex, first);
  size_t end = lead_end;
  while (at(latex, end) == ',' && skip_digits(latex, end + 1) == end + 4) end += 4;
  if (lead_end == first || lead_end > first + 3 || end == lead_end) return nullptr;
  if (at(latex, end) == '.' && is_digit(at(latex, end + 1))) end = skip_digits(latex, end + 1);
  if (end != latex.size()) return nullptr;
  const bool decimal_comma = latex[first] == '0';
  if (decimal_comma && (first > 0 || end != lead_end + 4)) throw Unsure{"commas after a leading zero"};
  std::string digits(latex);
  replace_all(digits, ",", decimal_comma ? "." : "");
  return number_from(digits);
}

// What follows the last "=" of several, unless the text is a list.
std::optional<Text> last_of_chain(Text latex) {
  if (latex.find_first_of(",;") != kNone) return {};
  size_t signs = 0, last = 0;
  for (size_t i = 0; i < latex.size(); ++i) {
    if (latex[i] == '=' && !is_one_of(at(latex, i - 1), "\\<>!")) {
      ++signs;
      last = i;
    }
  }
  return signs >= 2 ? std::optional(latex.substr(last + 1)) : std::nullopt;
}

}  // namespace

Value Reader::read(Text latex, bool real, Budget& budget, int depth) {
  const auto lexemes = tokenize(latex);
  if (!lexemes) return nullptr;
  // Most answers are one number, which needs no chart.
  if (lexemes->size() == 2 && lexemes->front().token == Token::Number)
    return number_from(lexemes->front().text);
  if (Value number = number_with_commas(latex)) return number;
  const auto syntax = parse_tokens(*lexemes, budget);
  return syntax ? Reader(*lexemes, real, budget, depth).value_of(*syntax) : nullptr;
}

Value parse_latex(Text latex, Budget& budget) {
  if (Value value = Reader::read(latex, !looks_complex(latex), budget)) return value;
  const auto last = last_of_chain(latex);
  return last ? Reader::read(*last, !looks_complex(*last), budget) : nullptr;
}

}  // namespace fest
