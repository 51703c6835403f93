#include "finding/marks.h"

#include <algorithm>
#include <optional>

#include "finding/prose.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

constexpr size_t kStatementBytes = 1200, kClosingBytes = 1500;
constexpr size_t kStatements = 8, kStatementsTried = 60;  // a response that loops may have thousands
constexpr Text kVerbs = "is are was were be equals equal get gets obtain make makes gives yields";

// $x$ in "the value of $x$" only names something.
bool is_a_value(const Piece& piece) {
  if (!piece.is_formula) return false;
  return std::any_of(piece.text.begin(), piece.text.end(),
                     [](char c) { return is_digit(c) || is_one_of(c, "=+-^<>") || !is_ascii(c); }) ||
         plain_words(piece.text).size() > 4;
}

std::string word_before(const Sentence& sentence, size_t i) {
  while (i > 0 && is_among(sentence.pieces[i - 1].word,
                           "approximately about roughly around exactly just only simply indeed to"))
    --i;
  return i > 0 ? sentence.pieces[i - 1].word : "";
}

// By a denial, a bound or a function in words: "is not 5", "at least 5", "the square root of 5".
bool is_ruled_out(const Sentence& sentence, size_t i) {
  std::string before;
  for (size_t k = i - std::min<size_t>(i, 3); k < i; ++k) before += " " + sentence.pieces[k].word;
  return is_among(word_before(sentence, i),
                  "not never least most than between above below under over step") ||
         says(before + " | ", {"t |", "t be |", "not be |", "cannot be |", "not equal |", "root of |"});
}

// Which formula a sentence asserts: the one in bold, else the last that a verb or "=" gives, else the last.
std::optional<size_t> asserted_in(const Sentence& sentence) {
  std::optional<size_t> best;
  int best_rank = 0, values = 0;
  for (size_t i = 0; i < sentence.pieces.size(); ++i) {
    const Piece& piece = sentence.pieces[i];
    if (!piece.is_formula) continue;
    const std::string before = word_before(sentence, i);
    if (is_ruled_out(sentence, i)) continue;
    values += is_a_value(piece);
    const bool follows_a_result =
        i > 1 && is_among(sentence.pieces[i - 2].word, "resulting results calculated computed");
    const bool is_given = is_among(before, kVerbs) || follows_a_result || contains(piece.text, "=") ||
                          says(before, {"是", "为", "等于"});
    const bool is_an_aside =
        best_rank > 1 && is_among(before, "when for at if where with since because as in after per every");
    const int rank = has_at(piece.text, 0, "**")                   ? 4
                     : is_an_aside && !(is_given && best_rank < 3) ? 1
                     : is_given                                    ? 3
                                                                   : 1 + is_a_value(piece);
    if (rank >= best_rank) best = i, best_rank = rank;
  }
  return best_rank < 3 && values > 2 ? std::nullopt : best;  // among many, none stands out
}

// Without its reasons: "Paris" of "Paris, because ...".
Text claim_of(const Sentence& sentence, size_t first) {
  size_t last = first;
  while (last + 1 < sentence.pieces.size() &&
         !is_among(sentence.pieces[last + 1].word, "because since as which"))
    ++last;
  return slice(sentence.text, offset_in(sentence.text, sentence.pieces[first].text),
               end_in(sentence.text, sentence.pieces[last].text));
}

size_t line_start(Text text, size_t i, size_t reach) {
  const size_t from = i - std::min(i, reach), found = slice(text, from, i).rfind('\n');
  return found == kNone ? from : from + found + 1;
}

// Where the answer begins, if the word "answer" or the like that ends at `i` introduces one.
size_t after_introduction(Text text, size_t i) {
  const auto skip = [&](size_t k, Text chars) {
    for (const size_t limit = k + 12; k < limit && is_one_of(at(text, k), chars);) ++k;
    return k;
  };
  const size_t next = skip(skip_optional(text, i, 's'), " *\"}");
  if (is_one_of(at(text, next), ":=")) return skip(next + 1, " *\"}");
  if (has_at(text, next, "：")) return next + 3;
  if (at(text, next) == '\n')
    return contains(plain_words(slice(text, line_start(text, i, 30), i)), " final ") ? next : kNone;
  size_t verb = next;
  for (int count = 0; count < 5; ++count) {
    size_t end = verb;
    while (is_letter(at(text, end))) ++end;
    const std::string word = lower(slice(text, std::min(verb, text.size()), std::min(end, text.size())));
    if (is_among(word, at(text, i) == 's' ? "are be" : "is be")) return skip(skip(end, " *"), ": *\"}");
    if (!is_among(word, "would will should must here then therefore to the this your our question problem"))
      break;
    verb = skip(end, " ");
  }
  return kNone;
}

struct Cue {
  size_t begin, end;
  bool stands_alone;  // "####" is also a heading, and "A:" an option
};

std::optional<Cue> cue_at(Text text, size_t i) {
  const char c = text[i];
  if (c == '#' && has_at(text, i, "####") && at(text, i + 4) != '#' && at(text, i - 1) != '#')
    return Cue{i, i + 4, true};
  if (c == 'A' && has_at(text, i, "A: ") && at(text, i - 1) == '\n' &&
      strip(text.substr(i, 200)).find('\n') == kNone)
    return Cue{i, i + 2, true};
  if (!is_ascii(c)) {
    const size_t end = after_any(text, i,
                                 {"答案是", "答案为", "答案：", "答案:", "答案就是", "答案应为", "答案应该是",
                                  "答：", "答:", "故选", "结果是", "结果为"});
    if (end == kNone) return {};
    const size_t colon = after_any(text, end, {"：", ":"});
    return Cue{i, colon == kNone ? end : colon, false};
  }
  if (!is_one_of(lower(c), "aoc") || is_letter(at(text, i - 1)) || !is_one_of(lower(at(text, i + 1)), "nph"))
    return {};
  const std::string word = lower(text.substr(i, 6));
  if (!is_among(word, "answer option choice")) return {};
  const std::string before = plain_words(slice(text, line_start(text, i, 24), i)) + "|";
  if (word != "answer" && !says(before + " ", {"correct |", "right |", "best |"})) return {};
  if (says(before + " ", {"wrong |", "incorrect |", "if the |", "whether the |", "if our |", "suppose the |",
                          "t think the |", "might think the |", "your |", "your final |"}))
    return {};
  const size_t end = after_introduction(text, i + 6);
  return end == kNone ? std::nullopt : std::optional(Cue{i, end, false});
}

std::optional<Mark> statement_after(Text text, const Cue& cue, size_t limit) {
  const Text ahead = slice(text, std::min(cue.end, limit), std::min(cue.end + kStatementBytes, limit));
  const Text said = cue.stands_alone ? ahead.substr(0, ahead.find('\n')) : ahead;
  const auto sentences = sentences_of(said);
  if (sentences.empty()) return {};
  const Sentence& sentence = sentences[0];
  const auto& pieces = sentence.pieces;
  if (sentence.stop == '?' ||
      is_among(pieces[pieces.size() > 1 && is_among(pieces[0].word, "clearly indeed also still")].word,
               "correct right wrong incorrect consistent reasonable valid possible"))
    return {};
  // As in "Final answer: The final answer is 5", where a later statement takes over.
  if (sentence.stop == 0 && limit < text.size() && !sentence.has_formula()) return {};
  const bool is_last_line = strip(text.substr(end_in(text, said), 200)).empty();
  if (cue.stands_alone && !is_last_line &&
      (sentences.size() > 1 || pieces.size() > 1 || !pieces[0].is_formula))
    return {};
  const size_t begin = offset_in(text, sentence.text);
  const Text rest = text.substr(begin, 500), phrase = rest.substr(0, rest.find('\n'));
  // What follows at once is the answer, whatever reasons come after.
  size_t first = 0;
  while (
      first + 1 < pieces.size() &&
      is_among(pieces[first].word,
               "approximately about roughly around exactly just simply indeed therefore thus then 约 大约"))
    ++first;
  const bool is_at_once =
      pieces[first].is_formula && (is_a_value(pieces[first]) || pieces.size() == first + 1);
  const bool is_worked_further = pieces.size() == first + 4 && pieces[first + 1].word == "which" &&
                                 pieces.back().is_formula && pieces[first].text.find_first_of("+*=") != kNone;
  const std::optional<size_t> place = is_at_once && !is_worked_further ? first : asserted_in(sentence);
  const Text value = place ? pieces[*place].text : claim_of(sentence, first);
  return Mark{cue.begin, end_in(text, value), value, phrase};
}

bool is_bare(const Sentence& sentence) {
  const Piece& last = sentence.pieces.back();
  return last.is_formula && sentence.pieces.size() <= 2 && last.text.size() < 30 &&
         !contains(last.text, "=") &&
         (sentence.pieces.size() == 1 || is_among(sentence.pieces[0].word, "or maybe perhaps"));
}

bool is_unfinished(const Sentence& sentence) {
  const Piece& last = sentence.pieces.back();
  return sentence.stop != '.' &&
         (is_one_of(sentence.text.back(), ",:=+-/(") ||
          is_among(last.word, "the a an and or so we i of to is are that then but by with for in next now"));
}

// Whether the formula is the problem's, with the words around it or with none that make it a result.
bool repeats(Text problem, const Sentence& sentence, size_t place) {
  const auto& pieces = sentence.pieces;
  const std::string asked = plain_words(problem), value = plain_words(pieces[place].text);
  if (!contains(asked, value) || pieces.size() == 1) return false;
  const auto stretch = [&](size_t first, size_t last) {
    return plain_words(slice(sentence.text, offset_in(sentence.text, pieces[first].text),
                             end_in(sentence.text, pieces[last].text)));
  };
  if (contains(asked, stretch(place - std::min<size_t>(place, 2), std::min(place + 1, pieces.size() - 1))))
    return true;
  const std::string before = word_before(sentence, place);
  return !is_among(before, kVerbs) && !is_among(before, "has have s") && is_ascii(at(before, 0)) &&
         !has_at(pieces[place].text, 0, "**") && !sentence.has_word("so therefore thus hence");
}

}  // namespace

Marks boxes_in(Text text) {
  Marks boxes;
  struct Opening {
    size_t command, content;  // kNone for a plain brace
  };
  std::vector<Opening> open;
  const auto add = [&](size_t begin, size_t end, Text inside) {
    boxes.push_back({begin, end, strip(inside), strip(inside)});
  };
  const size_t first = text.find("box");
  for (size_t i = first - std::min<size_t>(first, 2); i < text.size(); ++i) {
    if (text[i] == '\\') {
      const size_t end = after_any(text, i, {"\\boxed", "\\fbox", "\\framebox"});
      if (end == kNone) {
        i += at(text, i + 1) != '\\' || !is_letter(at(text, i + 2));  // an escaped brace is none
        continue;
      }
      const size_t inside = skip_spaces(text, end);
      size_t last = inside;
      while (inside == end + 1 && text[end] == ' ' && last < text.size() && !space_at(text, last) &&
             !is_one_of(text[last], "${}"))
        ++last;
      if (at(text, inside) == '{') open.push_back({i, inside + 1});
      if (last > inside) add(i, last, slice(text, inside, last));
      i = at(text, inside) == '{' ? inside : last - 1;
    } else if (text[i] == '{' && !open.empty()) {
      open.push_back({kNone, kNone});
    } else if (text[i] == '}' && !open.empty()) {
      const auto [command, content] = open.back();
      open.pop_back();
      if (command != kNone && (boxes.empty() || boxes.back().begin < command) && i - content < 100'000)
        add(command, i + 1, slice(text, content, i));
    }
  }
  return boxes;
}

Marks tags_in(Text text, bool may_stay_open) {
  const bool is_upper = contains(text, "<ANSWER>");
  const Text opening = is_upper ? "<ANSWER>" : "<answer>", closing = is_upper ? "</ANSWER>" : "</answer>";
  Marks tags;
  for (size_t from = 0, close; (close = text.find(closing, from)) != kNone; from = close + closing.size()) {
    const size_t open = slice(text, from, close).rfind(opening);
    const Text inside = open == kNone ? Text() : strip(slice(text, from + open + opening.size(), close));
    if (!inside.empty()) tags.push_back({from + open, close + closing.size(), inside, inside});
  }
  const size_t open = may_stay_open && !contains(text, closing) ? text.rfind(opening) : kNone;
  const Text rest = open == kNone ? Text() : strip(text.substr(open + opening.size()));
  if (!rest.empty()) tags.push_back({open, text.size(), rest, rest});
  return tags;
}

Marks statements_in(Text text) {
  Marks marks;
  size_t limit = text.size(), tried = 0;
  std::optional<Mark> wordy;  // "The answer is in lowest terms" gives way to one that has a value
  for (size_t i = text.size(); i-- > 0 && marks.size() < kStatements && tried < kStatementsTried;) {
    const std::optional<Cue> cue = cue_at(text, i);
    if (!cue) continue;
    ++tried;
    const std::optional<Mark> mark = statement_after(text, *cue, limit);
    if (!mark) continue;
    const std::string words = plain_words(mark->value);
    const bool is_prose = std::count(words.begin(), words.end(), ' ') > 3 &&
                          !sentences_of(mark->value).empty() && !sentences_of(mark->value)[0].has_formula() &&
                          words[2] != ' ';
    if (is_prose && !wordy) wordy = mark;
    if (!is_prose) marks.push_back(*mark), limit = i;
  }
  if (marks.empty() && wordy) marks.push_back(*wordy);
  std::reverse(marks.begin(), marks.end());
  return marks;
}

Marks closing_of(Text text, Text problem) {
  size_t from = text.size() - std::min(text.size(), kClosingBytes);
  if (from > 0) from = std::min({text.find("\n\n", from), text.size() - kClosingBytes / 2});
  auto sentences = sentences_of(text.substr(from));
  if (sentences.empty() || is_unfinished(sentences.back())) return {};
  // A few words may follow, such as an offer of more help.
  size_t last = sentences.size() - 1;
  while (last > 0 && last + 3 > sentences.size() && !sentences[last].has_formula()) --last;
  const bool has_formula = sentences[last].has_formula();
  const Sentence& sentence = has_formula ? sentences[last] : sentences.back();
  const std::string plain =
      plain_words(has_formula ? text.substr(offset_in(text, sentence.text)) : sentence.text);
  if (sentence.stop == '?' || is_among(sentence.pieces[0].word, "suppose assume let") ||
      (is_among(sentence.pieces[0].word, "find compute calculate determine evaluate") &&
       !contains(sentence.text, ":")) ||
      says(plain,
           {"maybe", "perhaps", "possibly", "could be", "might be", "may be", "either", "one of", "need to",
            "want to", "asked", "asks", "are given", "is wrong", "s wrong", "is incorrect", "可能"}))
    return {};
  size_t verb = sentence.pieces.size() - 1;
  while (verb > 0 && !is_among(sentence.pieces[verb - 1].word, kVerbs)) --verb;
  const std::optional<size_t> place = has_formula ? asserted_in(sentence) : verb;
  if (!place || repeats(problem, sentence, *place)) return {};
  const auto mark = [&](Text value, Text phrase) {
    return Mark{offset_in(text, value), end_in(text, value), value, phrase};
  };
  const Text words = claim_of(sentence, verb);
  Marks marks{mark(has_formula ? sentence.pieces[*place].text : words, words)};
  if (has_formula && last > 0 && is_bare(sentence) && is_bare(sentences[last - 1]))
    marks.insert(marks.begin(), mark(sentences[last - 1].pieces.back().text, {}));
  return marks;
}

}  // namespace fest::math
