// One left-to-right pass of replacements, like Python's re.sub.
#pragma once

#include <optional>
#include <string>

#include "text.h"

namespace fest {

struct Edit {
  size_t end;
  std::string replacement;
};
using MaybeEdit = std::optional<Edit>;

inline MaybeEdit edit_if(size_t end, Text replacement) {
  return end == kNone ? MaybeEdit() : Edit{end, std::string(replacement)};
}

// `rule(text, i)` gives the edit that starts at `i`, if any. It always sees the text as it was before the
// pass.
template <typename Rule>
void rewrite(std::string& text, Rule rule) {
  std::string result;
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (const MaybeEdit edit = rule(Text(text), i)) {
      result.append(text, copied, i - copied).append(edit->replacement);
      copied = edit->end;
      i = copied - 1;
    }
  }
  if (copied > 0) text = result.append(text, copied);
}

}  // namespace fest
