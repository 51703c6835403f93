#include "latex/tokens.h"

#include "bounds.h"

namespace fest {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

Lexeme number_at(Text latex, size_t i) {
  size_t end = skip_digits(latex, i);
  if (at(latex, end) == '.' && is_digit(at(latex, end + 1))) end = skip_digits(latex, end + 1);
  const Text number = slice(latex, i, end);
  if (const size_t sign = after_any(latex, end + is_blank(at(latex, end)), {"%", "\\%"}); sign != kNone)
    return {Token::Percentage, slice(latex, i, sign), number};
  if (at(latex, end) == 'E') {
    if (!is_ascii(at(latex, end + 1))) return {Token::Unsupported, number};  // perhaps a typographic minus
    const size_t exponent = end + 1 + is_one_of(at(latex, end + 1), "+-");
    if (is_digit(at(latex, exponent))) {
      const Text whole = slice(latex, i, skip_digits(latex, exponent));
      return {Token::Scientific, whole, whole};
    }
  }
  return {Token::Number, number, number};
}

// A "d" takes the letter or the command after it, whichever command that is.
Lexeme letter_at(Text latex, size_t i) {
  size_t name = i + 1;
  while (is_blank(at(latex, name))) ++name;
  const bool command = at(latex, name) == '\\';
  name += command;
  if (latex[i] != 'd' || !is_letter(at(latex, name)))
    return {Token::Letter, latex.substr(i, 1), latex.substr(i, 1)};
  size_t end = name + 1;
  while (command && is_letter(at(latex, end))) ++end;
  return {Token::Differential, slice(latex, i, end), slice(latex, name, end)};
}

// An accent runs to the first closing brace. Without braces, \overline is \over and then "line".
Lexeme accent_at(Text latex, size_t i, const Lexeme& command) {
  const size_t end = i + command.text.size(), open = end + is_blank(at(latex, end));
  const size_t close = at(latex, open) == '{' ? latex.find('}', open) : kNone;
  if (close == kNone && has_at(latex, i, "\\over")) return {Token::Divide, latex.substr(i, 5)};
  if (close == kNone) return {Token::Invalid, command.text};
  if (latex[close - 1] == '\\') throw Unsure{"an escaped brace in text"};
  return {Token::Accent, slice(latex, i, close + 1)};
}

Lexeme lexeme_at(Text latex, size_t i) {
  if (is_blank(latex[i])) return {Token::Skipped, latex.substr(i, 1)};
  if (is_digit(latex[i]) || (latex[i] == '.' && is_digit(at(latex, i + 1)))) return number_at(latex, i);
  Lexeme lexeme = fixed_spelling_at(latex, i);
  size_t end = i + lexeme.text.size();
  if (lexeme.token == Token::Invalid && is_letter(latex[i])) return letter_at(latex, i);
  if (lexeme.token == Token::Accent) return accent_at(latex, i, lexeme);
  if ((lexeme.token == Token::Glyph || lexeme.token == Token::Gamma) && at(latex, end) == ' ')
    return {Token::Glyph, slice(latex, i, end + 1), lexeme.meaning};
  if (lexeme.token == Token::BeginArray) {
    while (is_one_of(at(latex, end), "clr")) ++end;
    return {at(latex, end) == '}' ? Token::BeginArray : Token::Invalid, slice(latex, i, end + 1)};
  }
  return lexeme;
}

}  // namespace

std::optional<std::vector<Lexeme>> tokenize(Text latex) {
  std::vector<Lexeme> lexemes;
  lexemes.reserve(std::min<size_t>(latex.size(), 32) + 1);
  bool stray = false, unsupported = false;
  for (size_t i = 0; i < latex.size();) {
    const Lexeme lexeme = lexeme_at(latex, i);
    // These two run on in ways that we do not follow, so what comes after them proves nothing.
    if (lexeme.text == "\\char" || lexeme.text == "\\variable") throw Unsure{"an unsupported command"};
    if (lexeme.token == Token::Invalid) return {};
    stray |= lexeme.token == Token::Stray;
    unsupported |= lexeme.token == Token::Unsupported;
    if (lexeme.token != Token::Skipped) lexemes.push_back(lexeme);
    i += lexeme.text.size();
  }
  if (unsupported) throw Unsure{"an unsupported command"};
  if (stray || lexemes.empty()) return {};
  if (lexemes.size() > kMaxTokens) throw Unsure{"too many tokens"};
  lexemes.push_back({Token::End, {}});
  return lexemes;
}

}  // namespace fest
