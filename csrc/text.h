// UTF-8 text, read the way Python's str and re read it. Positions are byte offsets.
#pragma once

#include <cstring>
#include <initializer_list>
#include <string>
#include <string_view>

namespace fest {

using Text = std::string_view;
constexpr size_t kNone = Text::npos;

// Zero outside the text, so that `at(text, i - 1)` and `at(text, i + 1)` need no checks.
inline char at(Text text, size_t i) { return i < text.size() ? text[i] : '\0'; }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
inline bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }
inline bool is_continuation(char c) { return (static_cast<unsigned char>(c) & 0xC0) == 0x80; }
inline char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 'a' - 'A') : c; }
inline Text slice(Text text, size_t begin, size_t end) { return text.substr(begin, end - begin); }
inline bool contains(Text text, Text part) { return text.find(part) != kNone; }

// A loop, which the compiler unrolls for a literal, where Text::find would call the C library.
inline bool is_one_of(char c, Text set) {
  for (const char member : set)
    if (c == member) return true;
  return false;
}

inline bool has_at(Text text, size_t i, Text part) {
  return i < text.size() && text[i] == part[0] && text.substr(i, part.size()) == part;
}

// The end of the first of `parts` that stands at `i`, or kNone.
inline size_t after_any(Text text, size_t i, std::initializer_list<Text> parts) {
  for (Text part : parts)
    if (has_at(text, i, part)) return i + part.size();
  return kNone;
}

inline size_t skip_optional(Text text, size_t i, char c) { return at(text, i) == c ? i + 1 : i; }

inline size_t skip_digits(Text text, size_t i) {
  while (is_digit(at(text, i))) ++i;
  return i;
}

inline size_t next_char(Text text, size_t i) {
  do ++i;
  while (is_continuation(at(text, i)));
  return i;
}

// `i` must be above 0.
inline size_t previous_char(Text text, size_t i) {
  do --i;
  while (i > 0 && is_continuation(at(text, i)));
  return i;
}

char32_t code_point(Text text, size_t i);
size_t wide_space_at(Text text, size_t i);

// The length of the white space character at `i`, or 0.
inline size_t space_at(Text text, size_t i) {
  const char c = at(text, i);
  if (!is_ascii(c)) return wide_space_at(text, i);
  return c == ' ' || (c >= '\t' && c <= '\r') || (c >= '\x1c' && c <= '\x1f');
}

inline size_t skip_spaces(Text text, size_t i) {
  while (const size_t length = space_at(text, i)) i += length;
  return i;
}

size_t skip_spaces_back(Text text, size_t i);
Text strip(Text text);
size_t count_chars(Text text);
std::string lower(Text text);
void replace_all(std::string& text, Text from, Text to);

// Whether `word` stands at `i` with a word boundary on both sides.
bool has_word_at(Text text, size_t i, Text word);

// Whether the text has a digit of another script, or a letter that folds to "i" or "s". Python's patterns
// match those; ours do not.
bool has_lookalikes(Text text);

}  // namespace fest
