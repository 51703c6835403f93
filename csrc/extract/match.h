// A stretch of a response that may be its answer.
#pragma once

#include <array>

#include "text.h"

namespace fest {

struct Piece {
  Text text;
  bool percent = false;  // a percent sign or word follows it
};

struct Match {
  enum class Kind { Latex, Boxes, Number, Arithmetic };
  static constexpr size_t kMaxPieces = 6;

  Kind kind = Kind::Latex;
  size_t begin = 0, end = 0;
  std::array<Piece, kMaxPieces> pieces{};  // several only for LaTeX joined by "and", "or" or a comma
  size_t count = 0;
};

// What must come after a match for it to count.
enum class Then { Anything, IHope, NoEquals };

inline size_t after_i_hope(Text text, size_t i) {
  i = skip_optional(text, i, '.');
  return after_any(text, i + space_at(text, i), {"I hope"});
}

}  // namespace fest
