// Finds LaTeX in a response: $..$, $$..$$, \(..\), \[..\], " [..] " and a bare \frac of two numbers.
#pragma once

#include <optional>
#include <vector>

#include "bounds.h"
#include "extract/match.h"

namespace fest {

class DelimitedMath {
 public:
  DelimitedMath(Text text, Budget& budget) : text_(text), budget_(budget) {}

  // The LaTeX that opens exactly at `i`, with any that is joined to it.
  std::optional<Match> match_at(size_t i, Then then = Then::Anything) { return chain_at(i, then, false); }
  // The same, after any white space.
  std::optional<Match> match_after_spaces(size_t i, Then then);
  // Every match, left to right and not overlapping.
  void find_all(bool boxed_only, std::vector<Match>& matches);

 private:
  // Remembers its last search, so that a thousand openers with no closer cost one pass.
  struct Finder {
    Text needle;
    size_t from = kNone, found = kNone;
  };
  struct Span {
    Text content;
    size_t end;
  };

  size_t find(Finder& finder, size_t from);
  size_t skip_paid_spaces(size_t i);
  std::optional<Match> chain_at(size_t i, Then then, bool boxed_only);
  std::optional<Span> joined_at(size_t i, bool boxed_only);
  std::optional<Span> span_at(size_t i, bool boxed_only);
  std::optional<Span> enclosed_at(size_t i);
  std::optional<Span> closed_by(Finder& closer, size_t begin, bool one_line);
  std::optional<Span> inline_dollars(size_t begin);
  std::optional<Span> bracketed(size_t begin);
  std::optional<Span> fraction_at(size_t i);
  bool holds_box(Text content);

  Text text_;
  Budget& budget_;
  Finder dollar_{"$"}, dollars_{"$$"}, bracket_{"\\]"}, parenthesis_{"\\)"}, newline_{"\n"};
  Finder box_{"\\boxed{"}, brace_{"}"};
};

}  // namespace fest
