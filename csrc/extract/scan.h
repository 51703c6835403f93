// Skips text sixteen bytes at a time. The compiler's vector types become SSE2 on x86_64 and NEON on aarch64.
#pragma once

#include <algorithm>
#include <cstdint>

#include "text.h"

namespace fest {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

// The first position from `i` where `test(byte, next byte)` holds, or the text's size. `test` gets single
// bytes or vectors of them, so it may only compare them and join the results with & and |.
template <typename Test>
size_t scan(Text text, size_t i, Test test) {
  using Bytes = signed char __attribute__((vector_size(16)));
  for (Bytes these, next; i + sizeof these < text.size(); i += sizeof these) {
    std::memcpy(&these, text.data() + i, sizeof these);
    std::memcpy(&next, text.data() + i + 1, sizeof next);
    const auto hits = test(these, next);
    uint64_t halves[2];
    std::memcpy(halves, &hits, sizeof halves);
    if (halves[0]) return i + static_cast<size_t>(__builtin_ctzll(halves[0])) / 8;
    if (halves[1]) return i + 8 + static_cast<size_t>(__builtin_ctzll(halves[1])) / 8;
  }
  while (i < text.size() && !test(text[i], at(text, i + 1))) ++i;
  return std::min(i, text.size());
}

// Like Text::find, but not slowed by a first byte as common as the backslash. `needle` has two bytes or more.
inline size_t find_command(Text text, Text needle, size_t from = 0) {
  const auto first = static_cast<signed char>(needle[0]), second = static_cast<signed char>(needle[1]);
  const auto starts_so = [=](auto byte, auto next) { return (byte == first) & (next == second); };
  for (size_t i = scan(text, from, starts_so); i < text.size(); i = scan(text, i + 1, starts_so))
    if (has_at(text, i, needle)) return i;
  return kNone;
}

}  // namespace fest
