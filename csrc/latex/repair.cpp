#include "latex/repair.h"

#include "latex/rewrite.h"

namespace fest {
namespace {

constexpr Text kFrac = "\\frac", kSqrt = "\\sqrt";

std::string braced(Text text) { return "{" + std::string(text) + "}"; }
size_t skip_one_space(Text text, size_t i) { return i + space_at(text, i); }

// Where the argument of `command` starts, if the command stands at `i`; or kNone.
size_t argument_of(Text command, Text text, size_t i) {
  return has_at(text, i, command) ? skip_one_space(text, i + command.size()) : kNone;
}

// The first ")" closes it, however many have opened.
void brace_parentheses(std::string& latex, Text command, Text written) {
  rewrite(latex, [&](Text text, size_t i) -> MaybeEdit {
    const size_t open = argument_of(command, text, i);
    const size_t close = at(text, open) == '(' ? text.find(')', open) : kNone;
    if (close == kNone) return {};
    return Edit{close + 1, std::string(written) + braced(slice(text, open + 1, close))};
  });
}

// \frac123 is 1 over 23.
void brace_digits(std::string& latex, Text command) {
  rewrite(latex, [&](Text text, size_t i) -> MaybeEdit {
    const size_t first = argument_of(command, text, i);
    if (!is_digit(at(text, first))) return {};
    const size_t rest = skip_one_space(text, first + 1), end = skip_digits(text, rest);
    if (end == rest) return {};
    return Edit{end, std::string(command) + braced(text.substr(first, 1)) + braced(slice(text, rest, end))};
  });
}

// Any later brace with a digit after it will do, not only the numerator's own.
MaybeEdit brace_denominator(Text text, size_t i) {
  const size_t open = argument_of(kFrac, text, i);
  if (at(text, open) != '{') return {};
  for (size_t close = text.find('}', open); close != kNone; close = text.find('}', close + 1)) {
    const size_t digit = skip_one_space(text, close + 1);
    if (is_digit(at(text, digit)))
      return Edit{digit + 1, "\\frac" + braced(slice(text, open + 1, close)) + braced(text.substr(digit, 1))};
  }
  return {};
}

MaybeEdit brace_numerator(Text text, size_t i) {
  const size_t digit = argument_of(kFrac, text, i);
  if (!is_digit(at(text, digit))) return {};
  const size_t open = skip_one_space(text, digit + 1);
  const size_t close = at(text, open) == '{' ? text.find('}', open) : kNone;
  if (close == kNone) return {};
  return Edit{close + 1, "\\frac" + braced(text.substr(digit, 1)) + braced(slice(text, open + 1, close))};
}

// What follows the command at `i` up to the next of its kind, without leading white space.
Text stretch_after(Text command, Text text, size_t i) {
  const size_t begin = skip_spaces(text, i + command.size());
  return slice(text, begin, std::min(text.find(command, begin), text.size()));
}

size_t offset_in(Text text, Text part) { return static_cast<size_t>(part.data() - text.data()); }

MaybeEdit brace_radicand(Text text, size_t i) {
  if (!has_at(text, i, kSqrt)) return {};
  const Text rest = stretch_after(kSqrt, text, i);
  if (rest.empty() || is_one_of(rest[0], "{[")) return Edit{offset_in(text, rest), "\\sqrt"};
  const size_t length = next_char(rest, 0);
  return Edit{offset_in(text, rest) + length, "\\sqrt" + braced(rest.substr(0, length))};
}

// One fraction with too little after it leaves all of them as they are.
void brace_fraction_characters(std::string& latex) {
  bool cut_short = false;
  std::string repaired = latex;
  rewrite(repaired, [&](Text text, size_t i) -> MaybeEdit {
    if (!has_at(text, i, kFrac)) return {};
    const Text rest = stretch_after(kFrac, text, i);
    const size_t begin = offset_in(text, rest), second = next_char(rest, 0);
    if (at(rest, 0) == '{') return Edit{begin, "\\frac"};
    if (second >= rest.size()) {
      cut_short = true;
      return {};
    }
    const std::string numerator = "\\frac" + braced(rest.substr(0, second));
    if (rest[second] == '{') return Edit{begin + second, numerator};
    const size_t end = next_char(rest, second);
    return Edit{begin + end, numerator + braced(slice(rest, second, end))};
  });
  if (!cut_short) latex = std::move(repaired);
}

bool is_canonical_integer(Text text) {
  const size_t first = skip_optional(text, 0, '-');
  return text == "0" ||
         (first < text.size() && text[first] != '0' && skip_digits(text, first) == text.size());
}

void slash_to_fraction(std::string& latex) {
  const size_t slash = latex.find('/');
  if (slash == kNone) return;
  const Text top = Text(latex).substr(0, slash), bottom = Text(latex).substr(slash + 1);
  if (is_canonical_integer(top) && is_canonical_integer(bottom))
    latex = "\\frac" + braced(top) + braced(bottom);
}

}  // namespace

void repair_operators(std::string& latex) {
  const bool has_root = contains(latex, "sqrt"), has_fraction = contains(latex, kFrac);
  if (contains(latex, "^")) brace_parentheses(latex, "^", "^");
  if (has_root) brace_parentheses(latex, "sqrt", kSqrt);
  if (has_fraction) brace_digits(latex, kFrac);
  if (contains(latex, "\\log_")) brace_digits(latex, "\\log_");
  if (has_fraction) {
    rewrite(latex, brace_denominator);
    rewrite(latex, brace_numerator);
  }
  if (has_root) {
    replace_all(latex, " sqrt", kSqrt);
    rewrite(latex, brace_radicand);
  }
  if (has_fraction) brace_fraction_characters(latex);
  slash_to_fraction(latex);
}

}  // namespace fest
