// math-verify's patterns backtrack, at cubic cost on a loop of boxes. But no content may hold its own closer,
// so each opener has only one possible end, and a single search finds it.
#include "extract/delimited.h"

#include "extract/scan.h"

namespace fest {
namespace {

// The end of "{12}", "{-1.5}" or "{1,5}" at `i`, or kNone.
size_t after_braced_number(Text text, size_t i) {
  if (at(text, i) != '{') return kNone;
  i = skip_optional(text, i + 1, '-');
  if (!is_digit(at(text, i))) return kNone;
  i = skip_digits(text, i);
  if (is_one_of(at(text, i), ".,") && is_digit(at(text, i + 1))) i = skip_digits(text, i + 1);
  return at(text, i) == '}' ? i + 1 : kNone;
}

size_t after_percent(Text text, size_t i, Then then) {
  const size_t end = after_any(text, i, {"%", "\\%", "percent", "Percent", "pct", "Pct"});
  // "percent" is tried first, and gives way to "percentage" only when something has to follow.
  const bool longer = end == i + 7 && then == Then::IHope && has_at(text, end, "age");
  return longer ? end + 3 : end;
}

}  // namespace

size_t DelimitedMath::find(Finder& finder, size_t from) {
  if (from < finder.from || from > finder.found) {
    finder.from = from;
    finder.found = finder.needle.size() == 1 ? text_.find(finder.needle[0], from)
                                             : find_command(text_, finder.needle, from);
    budget_.spend((std::min(finder.found, text_.size()) - std::min(from, text_.size())) / 4);
  }
  return finder.found;
}

size_t DelimitedMath::skip_paid_spaces(size_t i) {
  const size_t end = skip_spaces(text_, i);
  budget_.spend(end - i);
  return end;
}

std::optional<DelimitedMath::Span> DelimitedMath::closed_by(Finder& closer, size_t begin, bool one_line) {
  const size_t end = find(closer, begin);
  if (end == kNone || end == begin || text_[end - 1] == '\\') return {};
  if (one_line && find(newline_, begin) < end) return {};
  return Span{slice(text_, begin, end), end + closer.needle.size()};
}

std::optional<DelimitedMath::Span> DelimitedMath::inline_dollars(size_t begin) {
  const size_t line_end = find(newline_, begin);
  size_t end = find(dollar_, begin);
  while (end < line_end && text_[end - 1] == '\\') {
    budget_.spend(1);
    end = find(dollar_, end + 1);
  }
  if (end >= line_end) return {};
  return Span{slice(text_, begin, end), end + 1};
}

std::optional<DelimitedMath::Span> DelimitedMath::bracketed(size_t begin) {
  size_t end = begin;
  while (end < text_.size() && text_[end] != '\n' && text_[end] != '[' && text_[end] != ']') ++end;
  budget_.spend(end - begin);
  if (end == begin || at(text_, end) != ']' || !space_at(text_, end + 1)) return {};
  return Span{slice(text_, begin, end), next_char(text_, end + 1)};
}

std::optional<DelimitedMath::Span> DelimitedMath::fraction_at(size_t i) {
  size_t end = after_any(text_, skip_optional(text_, i, '-'), {"\\frac"});
  for (int part = 0; part < 2 && end != kNone; ++part) end = after_braced_number(text_, end);
  if (end == kNone) return {};
  return Span{slice(text_, i, end), end};
}

std::optional<DelimitedMath::Span> DelimitedMath::enclosed_at(size_t i) {
  if (const size_t space = space_at(text_, i))
    return at(text_, i + space) == '[' ? bracketed(i + space + 1) : std::nullopt;
  const char before = at(text_, i - 1), first = at(text_, i), second = at(text_, i + 1);
  if (before == '\\') return {};
  if (first == '$' && second == '$') return closed_by(dollars_, i + 2, false);
  if (first == '$' && !is_digit(before)) return inline_dollars(i + 1);
  if (first == '\\' && second == '[') return closed_by(bracket_, i + 2, false);
  if (first == '\\' && second == '(') return closed_by(parenthesis_, i + 2, true);
  return {};
}

bool DelimitedMath::holds_box(Text content) {
  const auto begin = static_cast<size_t>(content.data() - text_.data());
  const size_t end = begin + content.size(), box = find(box_, begin);
  return box < end && find(brace_, box + box_.needle.size() + 1) < end;
}

std::optional<DelimitedMath::Span> DelimitedMath::span_at(size_t i, bool boxed_only) {
  const auto span = enclosed_at(i);
  if (boxed_only) return span && holds_box(span->content) ? span : std::nullopt;
  return span ? span : fraction_at(i);
}

std::optional<DelimitedMath::Span> DelimitedMath::joined_at(size_t i, bool boxed_only) {
  const size_t joiner_end = after_any(text_, skip_paid_spaces(i), {",and", "and", ",or", "or", ","});
  if (joiner_end == kNone) return {};
  size_t begin = skip_paid_spaces(joiner_end);
  if (begin > joiner_end && at(text_, begin) == '[') begin = previous_char(text_, begin);
  return span_at(begin, boxed_only);
}

std::optional<Match> DelimitedMath::chain_at(size_t i, Then then, bool boxed_only) {
  auto span = span_at(i, boxed_only);
  if (!span) return {};
  Match match{Match::Kind::Latex, i};
  while (span) {
    match.end = skip_paid_spaces(span->end);
    const size_t percent_end = after_percent(text_, match.end, then);
    if (percent_end != kNone) match.end = percent_end;
    match.pieces[match.count++] = {span->content, percent_end != kNone};
    if (match.count == Match::kMaxPieces) break;
    if (boxed_only) match.end = skip_paid_spaces(match.end);
    span = joined_at(match.end, boxed_only);
  }
  if (then == Then::IHope && (match.end = after_i_hope(text_, match.end)) == kNone) return {};
  return match;
}

std::optional<Match> DelimitedMath::match_after_spaces(size_t i, Then then) {
  size_t begin = skip_paid_spaces(i);
  if (begin > i && at(text_, begin) == '[') begin = previous_char(text_, begin);  // " [" opens with its space
  return match_at(begin, then);
}

void DelimitedMath::find_all(bool boxed_only, std::vector<Match>& matches) {
  const size_t stop = boxed_only ? text_.rfind(box_.needle) : text_.size();
  if (stop == kNone) return;
  const auto may_open = [](auto byte, auto next) {
    return (byte == '$') | (byte == '[') | ((byte == '\\') & ((next == '(') | (next == '[') | (next == 'f')));
  };
  size_t taken = 0;
  for (size_t i = scan(text_, 0, may_open); i < stop; i = scan(text_, i + 1, may_open)) {
    const char c = text_[i];
    // Only two kinds of delimiter could reach a box on a later line.
    if (boxed_only && !has_at(text_, i, "$$") && !has_at(text_, i, "\\[") &&
        find(newline_, i) < find(box_, i))
      continue;
    size_t begin = i;
    if (c == '[' && i > taken && space_at(text_, previous_char(text_, i))) begin = previous_char(text_, i);
    if (c == '\\' && i > taken && text_[i - 1] == '-' && at(text_, i + 1) == 'f') begin = i - 1;
    if (const auto match = chain_at(begin, Then::Anything, boxed_only)) {
      matches.push_back(*match);
      taken = match->end;
      i = taken - 1;
    }
  }
}

}  // namespace fest
