#include "text.h"

#include <algorithm>
#include <cstdint>

#include "bounds.h"

namespace fest {
namespace {

bool is_foreign_digit(char32_t c) {
  // Whole planes' worth, so that digits which later versions of Unicode add are covered too.
  if (c >= 0x10000) return c < 0x1D000 || (c >= 0x1D7CE && c < 0x1F000) || (c >= 0x1FBF0 && c <= 0x1FBF9);
  if (c >= 0x966 && c <= 0xDEF) return (c & 0x7F) >= 0x66 && (c & 0x7F) <= 0x6F;  // the Indic scripts
  constexpr char32_t kZeros[] = {0x660,  0x6F0,  0x7C0,  0xE50,  0xED0,  0xF20,  0x1040, 0x1090, 0x17E0,
                                 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90, 0x1B50, 0x1BB0, 0x1C40, 0x1C50,
                                 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10};
  return std::any_of(std::begin(kZeros), std::end(kZeros), [c](char32_t zero) { return c - zero < 10; });
}

bool is_word_char(Text text, size_t i) {
  const char c = at(text, i);
  if (!is_ascii(c) && !space_at(text, i)) throw Unsure{"a word boundary beside a non-ASCII character"};
  return is_letter(c) || is_digit(c) || c == '_';
}

// Eight bytes at a time: most responses are ASCII throughout.
size_t skip_ascii(Text text, size_t i) {
  for (uint64_t word; i + sizeof word <= text.size(); i += sizeof word) {
    std::memcpy(&word, text.data() + i, sizeof word);
    if (word & 0x8080808080808080) break;
  }
  while (i < text.size() && is_ascii(text[i])) ++i;
  return i;
}

}  // namespace

char32_t code_point(Text text, size_t i) {
  const auto lead = static_cast<unsigned char>(at(text, i));
  if (lead < 0xC0) return lead < 0x80 ? lead : 0xFFFD;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7Fu >> length);
  for (size_t k = 1; k < length; ++k) {
    if (!is_continuation(at(text, i + k))) return 0xFFFD;
    code = code << 6 | (static_cast<unsigned char>(text[i + k]) & 0x3Fu);
  }
  return code;
}

size_t wide_space_at(Text text, size_t i) {
  const char32_t c = code_point(text, i);
  const bool space = c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 ||
                     c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
  return space ? next_char(text, i) - i : 0;
}

size_t skip_spaces_back(Text text, size_t i) {
  while (i > 0 && space_at(text, previous_char(text, i))) i = previous_char(text, i);
  return i;
}

Text strip(Text text) {
  text.remove_prefix(skip_spaces(text, 0));
  return text.substr(0, skip_spaces_back(text, text.size()));
}

size_t count_chars(Text text) {
  return text.size() - static_cast<size_t>(std::count_if(text.begin(), text.end(), is_continuation));
}

std::string lower(Text text) {
  std::string result(text);
  for (char& c : result) c = lower(c);
  return result;
}

void replace_all(std::string& text, Text from, Text to) {
  for (size_t i = text.find(from); i != kNone; i = text.find(from, i + to.size()))
    text.replace(i, from.size(), to);
}

bool has_word_at(Text text, size_t i, Text word) {
  return has_at(text, i, word) && !is_word_char(text, i + word.size()) &&
         (i == 0 || !is_word_char(text, previous_char(text, i)));
}

bool has_lookalikes(Text text) {
  for (size_t i = skip_ascii(text, 0); i < text.size(); i = skip_ascii(text, next_char(text, i))) {
    const char32_t c = code_point(text, i);
    if (c == U'İ' || c == U'ı' || c == U'ſ' || is_foreign_digit(c)) return true;
  }
  return false;
}

}  // namespace fest
