#include "extract/boxes.h"

#include <vector>

namespace fest {
namespace {

// The brace that closes the one at `open`, or kNone. Escaped braces count too, as they do in math-verify.
size_t closing_brace(Text text, size_t open) {
  size_t depth = 0;
  for (size_t i = open; i < text.size(); ++i) {
    if (text[i] == '{') ++depth;
    if (text[i] == '}' && --depth == 0) return i;
  }
  return kNone;
}

bool has_joiner(Text text) {
  if (text.find_first_of(",;") != kNone) return true;
  for (size_t i = 0; i < text.size(); ++i)
    if (has_word_at(text, i, "and") || has_word_at(text, i, "or")) return true;
  return false;
}

bool runs_on(Text content, Text gap, Text next_content) {
  const size_t chars = count_chars(gap);
  return chars < 10 || (chars < 70 && content != next_content && has_joiner(gap));
}

}  // namespace

std::string unbox(Text text, Merge merge) {
  std::vector<Text> contents;  // last first
  Text unread = text;
  for (size_t i = text.size(); i-- > 0;) {
    if (text[i] != '\\') continue;
    const size_t command_end = after_any(unread, i, {"\\boxed", "\\fbox"});
    if (command_end == kNone) continue;
    const size_t open = skip_spaces(unread, command_end);
    if (open == unread.size()) break;
    const size_t close = unread[open] == '{' ? closing_brace(unread, open) : kNone;
    if (close == kNone) {
      if (contents.empty()) contents.push_back(text.substr(open));
      break;
    }
    const Text content = strip(slice(text, open + 1, close));
    const bool alone = contents.empty();
    if (!alone && merge == Merge::Neighbours && !runs_on(content, unread.substr(close + 1), contents.back()))
      break;
    if (alone || contents.back() != content) contents.push_back(content);
    unread = text.substr(0, i);
  }
  if (contents.empty()) return std::string(text);
  std::string joined(contents.back());
  for (size_t k = contents.size() - 1; k-- > 0;) joined.append(",").append(contents[k]);
  return joined;
}

}  // namespace fest
