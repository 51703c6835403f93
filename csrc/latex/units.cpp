#include "latex/units.h"

#include <algorithm>
#include <vector>

#include "text.h"

namespace fest {
namespace {

// The words that math-verify drops, oddities included. A "." stands for any character.
// clang-format off
constexpr Text kUnits[] = {
    " m east", "Surface", "a .", "a . m", "ab", "acre", "am", "apple", "are", "b .", "bc", "by", "c", "c .",
    "cc", "cent", "children ticket", "cm", "cm 2", "coin", "cu . m", "cu cm", "cube", "cubic", "d", "d .",
    "day", "decrease", "deg", "degree", "digit", "dm", "e .", "east", "edge", "excess", "f .", "feet", "ft",
    "g", "g .", "gain", "gal", "gallon", "gm", "h", "h .", "hectare", "hour", "hr", "inch", "inches",
    "increase", "integerpoint", "kg", "km", "kmh", "kmph", "l", "lb", "less", "liter", "litre", "loss",
    "lt", "m", "m square", "man", "mark", "meal", "men", "meter", "metre", "mile", "min", "minute", "minw",
    "mm", "monkey", "month", "more", "mp", "mph", "mt", "mtr", "multiple", "no change", "noon", "number",
    "o", "ohm", "p . m", "per", "pi sq m", "pie", "pm", "pound", "prime", "profit", "profit of rs", "pure",
    "q .", "ratio", "rd", "rise", "rounds", "rs", "rs .", "rupee", "s", "s .", "sec", "second", "soldier",
    "sq", "sq . m", "sq inch", "sq m", "square", "st", "student", "sue", "t", "th", "tile", "toy", "unit",
    "v â € ™", "way", "west", "woman", "women", "yard", "year", "yr", "° f", "π r 2", "∏ cm ³"};
// clang-format on

// By their last byte, so that most answers try none.
const std::vector<Text>& units_ending_in(char last) {
  static const auto table = [] {
    std::vector<std::vector<Text>> units(256);
    for (Text unit : kUnits) units[static_cast<unsigned char>(unit.back())].push_back(unit);
    return units;
  }();
  return table[static_cast<unsigned char>(last)];
}

// Where `unit` starts if it ends at `end`, or kNone.
size_t start_of(Text unit, Text text, size_t end) {
  for (size_t k = unit.size(); k-- > 0;) {
    if (end == 0 || (unit[k] != '.' && unit[k] != text[end - 1])) return kNone;
    end = unit[k] == '.' ? previous_char(text, end) : end - 1;
  }
  return end;
}

// How much of the text stays if a unit starts at `start`. It must follow a digit, a brace or a space.
size_t kept_before(Text text, size_t start) {
  if (start == kNone) return kNone;
  const size_t gap = skip_spaces_back(text, start);
  if (is_digit(at(text, gap - 1)) || at(text, gap - 1) == '}') return gap;
  return gap < start ? next_char(text, gap) : kNone;
}

size_t kept_if_unit_ends_at(Text text, size_t end) {
  size_t kept = kNone;
  if (end == 0) return kept;
  for (const char last : {text[end - 1], '.'})
    for (Text unit : units_ending_in(last))
      kept = std::min(kept, kept_before(text, start_of(unit, text, end)));
  return kept;
}

void drop_unit_word(std::string& latex) {
  size_t kept = kNone;
  const size_t last_word_end = skip_spaces_back(latex, latex.size());
  for (Text plural : {"s", "es"})
    if (has_at(latex, last_word_end - plural.size(), plural))
      kept = std::min(kept, kept_if_unit_ends_at(latex, last_word_end - plural.size()));
  // A unit that ends in " ." can reach two characters into the closing white space.
  size_t end = last_word_end;
  for (int reach = 0; reach <= 2 && end <= latex.size(); ++reach, end = next_char(latex, end))
    kept = std::min(kept, kept_if_unit_ends_at(latex, end));
  if (kept != kNone) latex.resize(kept);
}

// Everything from the first \text goes, whichever brace it is that ends the answer.
Text without_closing_text(Text latex) {
  const size_t start = std::min(latex.find("\\text{"), latex.find("\\mbox{"));
  if (start == kNone) return latex;
  const bool with_power = has_at(latex, latex.size() - 3, "}^") && is_digit(latex.back());
  return latex.back() == '}' || with_power ? latex.substr(0, start) : latex;
}

}  // namespace

void drop_units(std::string& latex) {
  const Text rest = strip(without_closing_text(latex));
  if (!rest.empty() && rest.size() != latex.size()) latex = std::string(rest);
  drop_unit_word(latex);
  drop_unit_word(latex);
}

}  // namespace fest
