#include "latex/normalize.h"

#include <algorithm>

#include "latex/repair.h"
#include "latex/rewrite.h"
#include "latex/units.h"

namespace fest {
namespace {

MaybeEdit drop_left(Text text, size_t i) {
  const size_t end = after_any(text, i, {"\\left", "\\mleft"});
  const size_t delimiter =
      after_any(text, end,
                {"(", "[", "{", "|", "\\{", "\\|", "\\lbrace", "\\lbrack", "\\lgroup", "\\vert", "\\lvert",
                 "\\lceil", "\\lfloor", "\\langle", "\\llcorner", "\\ulcorner", "\\rbracl"});
  return delimiter == kNone ? MaybeEdit() : Edit{delimiter, std::string(slice(text, end, delimiter))};
}

MaybeEdit drop_right(Text text, size_t i) {
  const size_t end = after_any(text, i, {"\\right", "\\mright"});
  const size_t delimiter =
      after_any(text, end,
                {")", "]", "}", "|", "\\}", "\\|", "\\rbrace", "\\rbrack", "\\rgroup", "\\vert", "\\rvert",
                 "\\rceil", "\\rfloor", "\\rangle", "\\lrcorner", "\\urcorner"});
  return delimiter == kNone ? MaybeEdit() : Edit{delimiter, std::string(slice(text, end, delimiter))};
}

// (n)_{k} is read as a falling factorial.
MaybeEdit expand_permutation(Text text, size_t i) {
  const auto skip_operand = [text](size_t k) {
    while (is_letter(at(text, k)) || is_digit(at(text, k)) || is_one_of(at(text, k), "+-*/\\ ")) ++k;
    return k;
  };
  if (text[i] != '(') return {};
  const size_t n_end = skip_operand(i + 1);
  if (n_end == i + 1 || !has_at(text, n_end, ")_{")) return {};
  const size_t k_end = skip_operand(n_end + 3);
  if (k_end == n_end + 3 || at(text, k_end) != '}') return {};
  const std::string n(slice(text, i + 1, n_end)), k(slice(text, n_end + 3, k_end));
  return Edit{k_end + 1, "\\frac{(" + n + ")!}{((" + n + ")-(" + k + "))!}"};
}

// The end of `parts` in sequence, with any white space between them, or kNone.
size_t after_spaced(Text text, size_t i, std::initializer_list<Text> parts) {
  bool first = true;
  for (Text part : parts) {
    i = after_any(text, first ? i : skip_spaces(text, i), {part});
    if (i == kNone) break;
    first = false;
  }
  return i;
}

MaybeEdit drop_decoration(Text text, size_t i) {
  const char c = text[i];
  if (c == '$' || ((c == '"' || c == '\'') && at(text, i - 1) != '\\')) return Edit{i + 1, ""};
  if (c != '\\') return {};
  if (at(text, i + 1) == '!') return Edit{skip_spaces(text, i + 2), ""};
  if (auto edit = edit_if(after_spaced(text, i, {"\\text", "{", "}"}), "")) return edit;
  return edit_if(after_any(text, i, {"\\mathrm{th}", "\\$", "\\displaystyle"}), "");
}

MaybeEdit respell_command(Text text, size_t i) {
  const size_t font_end = after_any(
      text, i, {"\\mathrm", "\\mathit", "\\mathbf", "\\textnormal", "\\textbf", "\\textit", "\\textrm"});
  if (font_end != kNone) return Edit{font_end, "\\text"};
  if (auto edit = edit_if(after_any(text, i, {"\\dfrac", "\\tfrac", "\\cfrac"}), "\\frac")) return edit;
  if (at(text, i - 1) != '\\' && space_at(text, i + 1)) return Edit{next_char(text, i + 1), " "};
  return edit_if(after_any(text, i, {"\\text{percentage}", "\\text{percent}", "\\text{pct}"}), "%");
}

// "and" and "or" become commas, and swallow a comma before them.
MaybeEdit respell_joiner(Text text, size_t i) {
  const size_t word = skip_spaces(text, skip_optional(text, i, ','));
  const size_t end = after_any(text, word, {"and", "or"});
  if (end != kNone && !is_letter(at(text, i - 1)) && !is_letter(at(text, end))) return Edit{end, ","};
  if (auto edit = edit_if(after_spaced(text, word, {"\\text{", "and", "}"}), ",")) return edit;
  return edit_if(after_spaced(text, word, {"\\text{", "or", "}"}), ",");
}

MaybeEdit respell(Text text, size_t i) {
  const char c = text[i];
  const size_t space = space_at(text, i);
  if (!space && !is_one_of(c, "\\{~,aoip")) return {};
  if (c == '\\')
    if (auto edit = respell_command(text, i)) return edit;
  if (space && at(text, i + space) == '.') return Edit{i + space + 1, " 0."};
  if (has_at(text, i, "{.")) return Edit{i + 2, "{0."};
  if (has_at(text, i, "~=")) return Edit{i + 2, "\\approx"};
  const size_t word = skip_spaces(text, i);
  if (auto edit = edit_if(after_spaced(text, word, {"{", ",", "}"}), ",")) return edit;
  if (auto edit = respell_joiner(text, i)) return edit;
  if (has_at(text, i, "infinity")) return Edit{i + 8, "\\infty"};
  if (auto edit = edit_if(after_any(text, i, {",\\ldots", "\\ldots"}), " ")) return edit;
  for (Text percent : {"percentage", "percent", "pct"})
    if (has_word_at(text, word, percent)) return Edit{word + percent.size(), "\\%"};
  if (has_at(text, i, "inf") && at(text, i - 1) != '\\') return Edit{i + 3, "\\infty"};
  return edit_if(after_any(text, i, {" sqrt"}), "\\sqrt");
}

MaybeEdit undouble_backslash(Text text, size_t i) {
  return has_at(text, i, "\\\\") && is_letter(at(text, i + 2)) ? Edit{i + 2, "\\"} : MaybeEdit();
}

void simplify_commands(std::string& latex) {
  replace_all(latex, "\\mathrm{T}", "T");
  replace_all(latex, "\\mathrm{d}", "d");
  replace_all(latex, "{\\rm d}", "d");
  replace_all(latex, "\\left[\\begin{matrix}", "\\begin{bmatrix}");
  replace_all(latex, "\\end{matrix}\\right]", "\\end{bmatrix}");
  if (contains(latex, "left")) rewrite(latex, drop_left);
  if (contains(latex, "right")) rewrite(latex, drop_right);
  if (contains(latex, ")_{")) rewrite(latex, expand_permutation);
  rewrite(latex, drop_decoration);
  rewrite(latex, respell);
  std::replace_if(
      latex.begin(), latex.end(), [](char c) { return c == '\n' || c == '\t'; }, ' ');
  if (contains(latex, "\\\\") && !contains(latex, "matrix")) rewrite(latex, undouble_backslash);
}

}  // namespace

std::string normalize(std::string latex, Budget& budget) {
  if (latex.size() > kMaxLatexBytes) throw Unsure{"long LaTeX"};
  // A few of the passes are quadratic at worst.
  budget.spend(100 + 10 * latex.size() + latex.size() * latex.size() / 64);
  simplify_commands(latex);
  drop_units(latex);
  if (at(latex, 0) == '.') latex.insert(0, "0");
  if (latex == "0.5") return "\\frac{1}{2}";
  repair_operators(latex);
  return std::string(strip(latex));
}

}  // namespace fest
