#include "finding/prose.h"

#include <algorithm>

#include "reading/lexer.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

constexpr Text kJoiners = "and or 或 或者 和 maybe perhaps possibly plus times to over divided by";

bool is_ideograph(Text text, size_t i) {
  const char32_t c = code_point(text, i);
  return c >= 0x3400 && c <= 0x9FFF;
}

// Where the delimited formula that opens at `i` ends, or kNone. In "$5 and $6" the signs are dollars.
size_t delimited_end(Text text, size_t i) {
  constexpr std::pair<Text, Text> kDelimiters[] = {
      {"$$", "$$"}, {"\\[", "\\]"}, {"\\(", "\\)"}, {"\\begin{", "\\end{"}};
  const Text ahead = text.substr(0, i + 2000);
  for (const auto& [open, close] : kDelimiters) {
    if (!has_at(text, i, open)) continue;
    const size_t end = ahead.find(close, i + open.size());
    if (end == kNone) return kNone;
    return open == "\\begin{" ? std::min(ahead.find('}', end), ahead.size() - 1) + 1 : end + close.size();
  }
  if (text[i] != '$' || at(text, i - 1) == '\\') return kNone;
  size_t end = i + 1;
  while (end < ahead.size() && text[end] != '\n' && (text[end] != '$' || text[end - 1] == '\\')) ++end;
  if (at(ahead, end) != '$') return kNone;
  const bool is_money = (is_digit(text[i + 1]) || is_one_of(text[i + 1], ".<")) &&
                        (is_digit(at(text, end + 1)) || is_one_of(at(text, end + 1), "<") ||
                         (at(text, end + 1) == '.' && is_digit(at(text, end + 2))));
  return is_money ? kNone : end + 1;
}

size_t stop_length(Text text, size_t i) {
  if (const size_t end = after_any(text, i, {"。", "！", "？"}); end != kNone) return end - i;
  if (const size_t end = has_at(text, i, "<|") ? text.substr(i, 40).find("|>") : kNone; end != kNone)
    return end + 2;
  size_t next = i + 1;
  while (is_one_of(at(text, next), "*\"") && next < i + 4) ++next;
  const bool is_last = next >= text.size() || space_at(text, next) || text[next] == '<';
  // In prose, "It is 5!" is no factorial, but "5! = 120" is.
  if (text[i] == '!') return is_last && at(text, i - 1) != '\\' && !is_one_of(at(text, next + 1), "=+-*/\\");
  const bool is_abbreviation = at(text, i - 2) == '.' && is_letter(at(text, i - 1));
  return text[i] == '\n' || (is_one_of(text[i], ".?") && is_last && !(is_abbreviation && next < text.size()));
}

// Of what stands between two spaces. Braces hold their spaces.
size_t chunk_end(Text text, size_t i) {
  if (is_ideograph(text, i)) {
    while (is_ideograph(text, i)) i = next_char(text, i);
    return i;
  }
  int depth = 0;
  do {
    depth += (text[i] == '{') - (text[i] == '}');
    i = next_char(text, i);
  } while (i < text.size() && text[i] != '\n' &&
           (depth > 0 || !(space_at(text, i) || is_ideograph(text, i) || stop_length(text, i) ||
                           (is_one_of(text[i], "$\\") && delimited_end(text, i) != kNone))));
  return i;
}

enum class Sort { Word, Letter, Mark, Math };

Sort sort_of(Text chunk) {
  if (is_ideograph(chunk, 0)) return Sort::Word;
  size_t letters = 0, longest = 0, run = 0;
  bool has_value = false, has_operator = false;
  for (size_t i = 0; i < chunk.size(); i = next_char(chunk, i)) {
    const char32_t c = code_point(chunk, i);
    const bool is_punctuation = (c >= 0x2014 && c <= 0x2026) || (c >= 0x3000 && c <= 0x303F) || c == U'，' ||
                                c == U'：' || c >= 0x1F000;
    const bool is_alphabetic = is_letter(chunk[i]) || (c >= 0xC0 && c <= 0x24F && c != U'×' && c != U'÷') ||
                               (c >= 0x400 && c <= 0x52F);
    run = is_alphabetic ? run + 1 : 0;
    letters += is_alphabetic;
    longest = std::max(longest, run);
    has_value |= is_digit(chunk[i]) || chunk[i] == '\\' || (c > 0x7F && !is_punctuation && !is_alphabetic);
    has_operator |= is_one_of(chunk[i], "=+^<>");
    if (run == 3 && at(chunk, i - 3) == '-' && is_digit(at(chunk, i - 4)) && !contains(chunk, "("))
      return Sort::Word;  // 3-digit
  }
  if (chunk[0] == '<' && chunk.back() == '>' && longest > 0) return Sort::Mark;
  if (longest > 4 && is_digit(chunk.back()) && !has_operator && chunk.find_first_of("\\(:") == kNone)
    return Sort::Word;  // a name
  if (has_value || has_operator) return Sort::Math;
  if (letters == 0) return Sort::Mark;
  return longest > 1 || contains(chunk, "'") ? Sort::Word : Sort::Letter;
}

class Splitter {
 public:
  explicit Splitter(Text text) : text_(text) {}

  std::vector<Sentence> run() {
    for (size_t i = 0; i < text_.size();) {
      if (const size_t length = stop_length(text_, i)) {
        // A line that ends in a colon or "is" goes on in the next.
        const size_t before = skip_spaces_back(text_, i > 0 && text_[i - 1] == '\n' ? i - 1 : i);
        const bool goes_on =
            text_[i] == '\n' && !chunks_.empty() &&
            (at(text_, before - 1) == ':' || is_among(chunks_.back().second, "is are = is:** is**:"));
        if (!goes_on) close(has_at(text_, i, "？") ? '?' : length > 1 ? '.' : text_[i]);
        i += length;
      } else if (const size_t space = space_at(text_, i)) {
        i += space;
      } else {
        const size_t delimited = delimited_end(text_, i),
                     end = delimited == kNone ? chunk_end(text_, i) : delimited;
        const Text chunk = slice(text_, i, end);
        chunks_.push_back({delimited == kNone ? sort_of(chunk) : Sort::Math, chunk});
        if (delimited != kNone && at(chunk, chunk.find_last_not_of("$\\]) \n")) == '.') close('.');
        i = end;
      }
    }
    close(0);
    return std::move(sentences_);
  }

 private:
  Sort sort_at(size_t i) const { return i < chunks_.size() ? chunks_[i].first : Sort::Word; }
  std::string word_at(size_t i) const {
    return i < chunks_.size() ? std::string(strip(plain_words(chunks_[i].second))) : "";
  }
  bool ends_a_clause(size_t i) const { return is_one_of(chunks_[i].second.back(), ",;:"); }

  // "a" and "I" are words, unless an operator follows.
  bool is_mathematics(size_t i) const {
    if (sort_at(i) == Sort::Math) return true;
    if (word_at(i) == "pi" || (is_among(word_at(i), "negative minus") && sort_at(i + 1) == Sort::Math))
      return true;
    if (sort_at(i) == Sort::Word)
      return is_function_name(word_at(i)) && !is_among(word_at(i), "max min floor") &&
             sort_at(i + 1) != Sort::Word;
    if (sort_at(i) == Sort::Mark)
      return is_among(chunks_[i].second, "- * / : % ( ) ,") && sort_at(i + 1) != Sort::Word &&
             word_at(i + 1) != "i";
    return !is_among(word_at(i), "a i") ||
           (sort_at(i + 1) != Sort::Word && is_one_of(chunks_[i + 1].second[0], "=+-*/<>"));
  }

  // Past the formula that starts at `i`.
  size_t formula_end(size_t i) const {
    for (;;) {
      while (i < chunks_.size() && is_mathematics(i)) ++i;
      for (int count = 0; count < 4 && i < chunks_.size() && !ends_a_clause(i - 1) && qualifies(i); ++count)
        ++i;
      size_t next = i + (i < chunks_.size() && chunks_[i].second == ",");
      const size_t joiner = next;
      while (next < joiner + 3 && is_among(word_at(next), kJoiners)) ++next;
      if (word_at(joiner) == "or" &&
          (is_among(word_at(next), "more less fewer") || number_named(word_at(next))))
        return next + 1;
      if (word_at(joiner) == "and" && word_at(next) == "a" && word_at(next + 1) == "half") return next + 2;
      if (word_at(i) == "out" && word_at(i + 1) == "of") next = i + 2;
      if (next == joiner || next >= chunks_.size() || !is_mathematics(next)) return i;
      i = next;
    }
  }

  bool qualifies(size_t i) const {
    const std::string word = word_at(i);
    if (sort_at(i) != Sort::Word || word.empty()) return false;
    if (is_ideograph(word, 0))
      return count_chars(word) <= 4 && !is_among(word, "或 或者 和") && sort_at(i + 1) != Sort::Math;
    const Text first = Text(word).substr(0, word.find(' '));
    if (is_among(word, "square cubic sq per")) return !measure_of(word_at(i + 1)).empty();
    return multiplier_of(word) || is_among(word, "squared cubed thirds halves fifths tenths") ||
           (word != "in" && (!measure_of(first).empty() || !measure_of(chunks_[i].second).empty()));
  }

  void close(char stop) {
    if (chunks_.empty()) return;
    Sentence sentence{{}, spanning(0, chunks_.size()), stop};
    for (size_t i = 0; i < chunks_.size();) {
      // A mark before a formula is a bullet, unless a value follows it closely.
      const bool is_bullet = sort_at(i) == Sort::Mark && (i == 0 || chunks_[i].second != "-");
      size_t end = is_mathematics(i) && !is_bullet ? formula_end(i) : i;
      const auto first = chunks_.begin() + static_cast<std::ptrdiff_t>(i);
      if (std::any_of(first, first + static_cast<std::ptrdiff_t>(end - i),
                      [](auto& x) { return x.first == Sort::Math; })) {
        sentence.pieces.push_back({spanning(i, end), true});
        i = end;
        continue;
      }
      for (end = std::max(end, i + 1); i < end; ++i)
        if (sort_at(i) != Sort::Mark) sentence.pieces.push_back({chunks_[i].second, false, word_at(i)});
    }
    if (!sentence.pieces.empty()) sentences_.push_back(std::move(sentence));
    chunks_.clear();
  }

  Text spanning(size_t first, size_t end) const {
    return slice(text_, offset_in(text_, chunks_[first].second), end_in(text_, chunks_[end - 1].second));
  }

  const Text text_;
  std::vector<std::pair<Sort, Text>> chunks_;  // of the sentence that is being read
  std::vector<Sentence> sentences_;
};

}  // namespace

bool Sentence::has_formula() const {
  return std::any_of(pieces.begin(), pieces.end(), [](const Piece& piece) { return piece.is_formula; });
}

bool Sentence::has_word(Text words) const {
  return std::any_of(pieces.begin(), pieces.end(),
                     [&](const Piece& piece) { return is_among(piece.word, words); });
}

std::vector<Sentence> sentences_of(Text text) { return Splitter(text).run(); }

std::string plain_words(Text text) {
  std::string plain = " ";
  for (size_t i = 0; i < text.size(); i = next_char(text, i)) {
    if (is_letter(text[i]) || is_digit(text[i]))
      plain += lower(text[i]);
    else if (is_ideograph(text, i))
      plain += slice(text, i, next_char(text, i));
    else if (plain.back() != ' ')
      plain += ' ';
  }
  return plain.back() == ' ' ? plain : plain + ' ';
}

bool says(Text plain, std::initializer_list<Text> phrases) {
  return std::any_of(phrases.begin(), phrases.end(), [&](Text phrase) {
    return is_ascii(phrase[0]) ? contains(plain, " " + std::string(phrase) + " ") : contains(plain, phrase);
  });
}

}  // namespace fest::math
