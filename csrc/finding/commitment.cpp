#include "finding/commitment.h"

#include <algorithm>
#include <optional>

#include "finding/marks.h"
#include "finding/prose.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

constexpr size_t kMaxOffers = 200, kGapBytes = 200, kShortestEcho = 20;

Text after_thinking(Text text) {
  constexpr std::pair<Text, Text> kTags[] = {{"<think>", "</think>"},
                                             {"<thinking>", "</thinking>"},
                                             {"[THINK]", "[/THINK]"},
                                             {"<|begin_of_thought|>", "<|end_of_thought|>"},
                                             {"<|channel|>analysis", "<|channel|>final<|message|>"}};
  for (const auto& [open, close] : kTags) {
    for (size_t end; (end = text.find(close)) != kNone;) text.remove_prefix(end + close.size());
    text = text.substr(0, text.find(open));
  }
  return text;
}

// Whether it says nothing but a stretch of the problem, in whatever case and punctuation.
bool is_all_echo(Text text, Text problem) {
  if (text.size() > problem.size() + kShortestEcho) return false;
  const std::string plain = plain_words(text);
  return plain.size() >= 2 * kShortestEcho && contains(plain_words(problem), plain);
}

std::string without_echo(Text text, Text problem) {
  if (is_all_echo(text, problem)) return {};
  std::string rest;
  for (size_t i; problem.size() >= kShortestEcho && (i = text.find(problem)) != kNone;
       text.remove_prefix(i + problem.size()))
    rest.append(text.substr(0, i)).append("\n");
  return rest.append(text);
}

// The words between two marks, without the LaTeX that sets them.
std::vector<std::string> words_between(Text gap) {
  std::vector<std::string> words;
  const std::string plain = plain_words(gap);
  for (size_t i = 1, end; (end = plain.find(' ', i)) != kNone; i = end + 1) {
    std::string word = plain.substr(i, end - i);
    if (!is_among(word, "text quad qquad textbf mathrm mbox left right displaystyle"))
      words.push_back(std::move(word));
  }
  return words;
}

bool corrects(Text plain) {
  return says(plain, {"wait",      "actually", "no",        "rather", "better", "instead", "mistake",
                      "slip",      "wrong",    "incorrect", "sorry",  "oops",   "i mean",  "correction",
                      "should be", "not",      "不对",      "错",     "应该",   "更正"});
}

bool takes_back(Text plain) {
  return says(plain, {"wait no", "no wait", "no it", "no the", "no that", "but it is", "actually", "mistake",
                      "that s wrong", "is wrong", "was wrong", "is incorrect", "sorry", "oops", "i mean",
                      "correction", "不对", "错了", "更正"});
}

// Whether the marks on the two sides of `gap` are offered together.
bool joins(Text gap) {
  if (gap.size() > kGapBytes) return false;
  const std::string plain = plain_words(gap);
  if (corrects(plain)) return false;
  if (says(plain, {"maybe", "perhaps", "possibly", "alternatively", "could be", "might be", "could also",
                   "option 2", "guess", "candidate", "也可能", "或"}))
    return true;
  const auto words = words_between(gap);
  if (std::count(words.begin(), words.end(), "or") && (words.size() <= 6 || !contains(gap, ". ")))
    return true;
  // A name may stand before each part, but "=" alone goes on with the working.
  if (words.empty()) return !contains(gap, "=") && !contains(gap, "≈");
  return std::all_of(words.begin(), words.end(),
                     [&](const std::string& word) {
                       return is_among(word, "and 和 the final my") ||
                              (word.size() == 1 && (contains(gap, "=") || contains(gap, ")")));
                     }) &&
         (!contains(gap, "=") || gap.find_first_of(",;") != kNone || contains(plain, " and "));
}

// The value after "or" that follows a mark at once, as in "\boxed{5}, or maybe 6".
std::optional<Text> alternative_after(Text rest) {
  const Text ahead = rest.substr(0, kGapBytes);
  size_t i = 0;
  bool is_offered = false;
  for (;;) {
    while (i < ahead.size() &&
           (space_at(ahead, i) || is_one_of(ahead[i], ".,;({}*\\)]") || (ahead[i] == '$' && !is_offered))) {
      if (is_offered && is_one_of(ahead[i], "\\(")) break;
      ++i;
    }
    size_t end = after_any(ahead, i, {"或者", "或"});
    if (end == kNone)
      for (end = i; is_letter(at(ahead, end));) ++end;
    const std::string word = lower(slice(ahead, i, end));
    const bool offers = is_among(word, "or maybe perhaps possibly 或 或者");
    if (!offers && !is_among(word, is_offered ? "it is s could might be else" : "text quad")) break;
    is_offered |= offers;
    i = end + (at(ahead, end) == '\'');
  }
  const auto sentences = is_offered ? sentences_of(ahead.substr(i)) : std::vector<Sentence>();
  if (sentences.empty() || !sentences[0].pieces[0].is_formula) return {};
  return sentences[0].pieces[0].text;
}

// The value before "or" in "4 or \boxed{5}".
std::optional<Text> alternative_before(Text before) {
  const Text behind = before.substr(before.size() - std::min<size_t>(before.size(), 60));
  const size_t word = behind.rfind(" or ");
  if (word == kNone || behind.find_first_not_of(" $\\(", word + 4) != kNone) return {};
  const auto sentences = sentences_of(behind.substr(0, word));
  if (sentences.empty() || !sentences.back().pieces.back().is_formula) return {};
  const Text value = sentences.back().pieces.back().text;
  return value.find_first_not_of("0123456789-$, ") == kNone ? std::optional(value) : std::nullopt;
}

bool is_denied(Text text, const Mark& box) {
  const size_t from = box.begin - std::min<size_t>(box.begin, 10);
  return says(plain_words(slice(text, from, box.begin)) + "| ", {"not |"}) ||
         says(" |" + plain_words(text.substr(box.end, 20)), {"| is wrong", "| is incorrect"});
}

Offer offer_of(const Mark& mark) { return {std::string(mark.value), std::string(mark.phrase)}; }

std::vector<Offer> last_offers(Text text, const Marks& marks) {
  size_t first = marks.size() - 1;
  while (first > 0 && marks.size() - first < kMaxOffers && marks[first - 1].end <= marks[first].begin &&
         joins(slice(text, marks[first - 1].end, marks[first].begin)))
    --first;
  std::vector<Offer> offers;
  const auto add = [&](std::optional<Text> value) {
    if (value) offers.push_back({std::string(*value), std::string(*value)});
  };
  add(alternative_before(text.substr(0, marks[first].begin)));
  for (size_t i = first; i < marks.size(); ++i) offers.push_back(offer_of(marks[i]));
  const Text after = text.substr(marks.back().end, 20);
  const size_t unit = after.find_first_not_of("$\\) ");
  if (has_at(after, unit, "%") && !contains(offers.back().value, "%") && is_digit(offers.back().value.back()))
    offers.back().value += "%";
  add(alternative_after(text.substr(marks.back().end)));
  return offers;
}

// A statement that the limit cut short may have lost its last digits.
Marks whole_statements(Text text, bool cut_off) {
  Marks marks = statements_in(text);
  if (cut_off && !marks.empty() && marks.back().end == text.size() && text.back() != '$') marks.pop_back();
  return marks;
}

// What replaces an answer that `rest`, the text after it, takes back.
Commitment correction_in(Text rest, const Response& response) {
  if (const Marks stated = whole_statements(rest, response.cut_off); !stated.empty()) {
    const size_t begin = stated.back().begin, from = begin - std::min<size_t>(begin, kGapBytes);
    if (takes_back(plain_words(slice(rest, from, begin)))) return {"statement", last_offers(rest, stated)};
  }
  if (response.cut_off || rest.size() > kGapBytes || !takes_back(plain_words(rest.substr(0, 40)))) return {};
  const auto sentences = sentences_of(rest);
  if (sentences.empty() || !sentences.back().has_formula()) return {};
  const Marks closing = closing_of(sentences.back().text, {});
  return closing.empty() ? Commitment() : Commitment{"closing", {offer_of(closing.back())}};
}

// A tag may hold a sentence.
Marks read_tags(Text text, bool cut_off) {
  Marks tags = tags_in(text, !cut_off);
  for (size_t i = tags.size() - std::min(tags.size(), kMaxOffers); i < tags.size(); ++i) {
    const auto sentences = sentences_of(tags[i].value.substr(0, 2000));
    const auto is_prose = [](const Sentence& each) {
      return each.has_word("is are so the therefore") || each.stop == '\n';
    };
    Marks inner = statements_in(tags[i].value);
    if (inner.empty() && std::any_of(sentences.begin(), sentences.end(), is_prose))
      inner = closing_of(tags[i].value, {});
    if (inner.size() == 1 ||
        (!inner.empty() && !joins(slice(tags[i].value, inner.end()[-2].end, inner.back().begin))))
      tags[i].value = inner.back().value;
  }
  return tags;
}

}  // namespace

Commitment commitment_of(const Response& response, bool needs_a_box) {
  const std::string text = without_echo(after_thinking(response.text), strip(response.problem));
  Commitment found{"box"};
  Marks marks = boxes_in(text);
  marks.erase(std::remove_if(marks.begin(), marks.end(),
                             [&](const Mark& box) { return box.value.empty() || is_denied(text, box); }),
              marks.end());
  if (marks.empty() && needs_a_box) return {};
  for (size_t i = 0; i < marks.size() && found.boxes.size() <= kMaxOffers; ++i)
    if (!std::count(found.boxes.begin(), found.boxes.end(), marks[i].value))
      found.boxes.emplace_back(marks[i].value);
  if (marks.empty()) found.form = "tag", marks = read_tags(text, response.cut_off);
  if (marks.empty()) found.form = "statement", marks = whole_statements(text, response.cut_off);
  if (marks.empty()) {
    if (!response.cut_off) marks = closing_of(text, response.problem);
    found = {marks.empty() ? "" : "closing", {}, {}, text};
    for (const Mark& mark : marks) found.offers.push_back(offer_of(mark));
    return found;
  }
  found.offers = last_offers(text, marks);
  Commitment corrected = correction_in(Text(text).substr(marks.back().end), response);
  if (corrected.offers.empty()) return found;
  if (!needs_a_box) return corrected;
  found.offers.push_back(corrected.offers.back());  // so the box counts only if they agree
  return found;
}

std::vector<Text> listed_boxes(Text solution) {
  const Marks boxes = boxes_in(solution);
  const auto lists = [](Text gap) {
    const auto words = words_between(gap);
    return gap.size() <= kGapBytes && gap.find_first_of("=.()[]") == kNone &&
           (gap.find_first_of(",;") != kNone || !words.empty() || contains(gap, "quad")) &&
           std::all_of(words.begin(), words.end(),
                       [](const std::string& word) { return is_among(word, "and or"); });
  };
  size_t first = boxes.size() - !boxes.empty();
  while (first > 0 && lists(slice(solution, boxes[first - 1].end, boxes[first].begin))) --first;
  std::vector<Text> values;
  for (size_t i = first; i < boxes.size(); ++i) values.push_back(boxes[i].value);
  return values;
}

}  // namespace fest::math
