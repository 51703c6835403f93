#include "extract/candidates.h"

#include <algorithm>
#include <tuple>

#include "extract/scan.h"

namespace fest {
namespace {

constexpr Text kAnswer = "answer", kFinal = "final ";

bool has_in_any_case(Text text, size_t i, Text word) {
  if (i > text.size()) return false;
  for (size_t k = 0; k < word.size(); ++k)
    if (lower(at(text, i + k)) != word[k]) return false;
  return true;
}

}  // namespace

Candidates::Candidates(Text text, Budget& budget)
    : text_(text), budget_(budget), latex_(text, budget), plain_(text, budget) {
  const auto rarest_pair = [](auto byte, auto next) {
    return ((byte | 0x20) == 's') & ((next | 0x20) == 'w');
  };
  for (size_t i = scan(text, 2, rarest_pair); i < text.size(); i = scan(text, i + 1, rarest_pair))
    if (has_in_any_case(text, i - 2, kAnswer)) answers_.push_back(i - 2);
}

// Searches from the end of each "answer", or "final answer", that is not inside the match before.
template <typename Search>
void Candidates::after_each_answer(bool final, Search search, std::vector<Match>& matches) {
  size_t taken = 0;
  for (const size_t word : answers_) {
    const size_t begin = final ? word - kFinal.size() : word;
    if (begin < taken || (final && !has_in_any_case(text_, begin, kFinal))) continue;
    if (auto match = search(word + kAnswer.size())) {
      match->begin = begin;
      taken = match->end;
      matches.push_back(*match);
    }
  }
}

// The first match that starts at most `chars` characters after `i`.
template <typename Search>
std::optional<Match> Candidates::within(size_t i, int chars, bool one_line, Search search) {
  for (; chars >= 0 && i < text_.size(); --chars, i = next_char(text_, i)) {
    if (is_letter(text_[i])) continue;  // nothing that is searched for starts with one
    if (auto match = search(i)) return match;
    if (one_line && text_[i] == '\n') break;
  }
  return {};
}

template <typename Search>
std::optional<Match> Candidates::after_is(size_t i, bool one_line, Search search) {
  return within(i, 100, one_line, [&](size_t space) -> std::optional<Match> {
    const size_t word = skip_spaces(text_, space);
    budget_.spend(word - space);
    if (word == space || !has_at(text_, word, "is")) return {};
    return search(skip_optional(text_, word + 2, ':'));
  });
}

// What follows the line's last "=" within 100 characters, or else the first number within 50.
std::optional<Match> Candidates::plain_near(size_t i) {
  size_t last = i;
  for (int chars = 0; chars < 100 && last < text_.size() && text_[last] != '\n'; ++chars)
    last = next_char(text_, last);
  for (size_t equals = last + 1; equals-- > i;)
    if (at(text_, equals) == '=')
      if (auto match = plain_.match_after_spaces(equals + 1, Then::NoEquals)) return match;
  return within(i, 50, true, [&](size_t k) { return plain_.match_at(k, Then::NoEquals); });
}

void Candidates::add_i_hope(std::vector<Match>& matches) {
  const auto add = [&](auto& math) {
    const auto search = [&](size_t i) -> std::optional<Match> {
      if (!has_in_any_case(text_, i, " is")) return {};
      return math.match_after_spaces(skip_optional(text_, i + 3, ':'), Then::IHope);
    };
    after_each_answer(true, search, matches);
  };
  add(latex_);
  add(plain_);
}

void Candidates::add_boxes_and_final_answers(std::vector<Match>& matches) {
  const auto latex = [&](size_t i) { return latex_.match_after_spaces(i, Then::Anything); };
  after_each_answer(
      true, [&](size_t i) { return after_is(i, false, latex); }, matches);

  // Besides boxes in delimiters, there is one match from the first box to the text's last brace.
  constexpr Text kBox = "\\boxed{";
  if (const size_t box = find_command(text_, kBox); box != kNone) {
    latex_.find_all(true, matches);
    if (const size_t brace = text_.rfind('}'); brace != kNone && brace > box + kBox.size())
      matches.push_back({Match::Kind::Boxes, box, brace + 1, {Piece{slice(text_, box, brace + 1)}}, 1});
  }

  const auto plain = [&](size_t i) { return plain_.match_at(i, Then::Anything); };
  after_each_answer(
      true, [&](size_t i) { return after_is(i, true, plain); }, matches);
}

void Candidates::add_near_answer(bool colon, std::vector<Match>& matches) {
  const auto add = [&](auto near) {
    const auto search = [&](size_t i) -> std::optional<Match> {
      if (!colon) return near(i);
      return at(text_, i) == ':' ? near(i + 1) : std::nullopt;
    };
    after_each_answer(false, search, matches);
  };
  add([&](size_t i) { return within(i, 50, false, [&](size_t k) { return latex_.match_at(k); }); });
  add([&](size_t i) { return plain_near(i); });
}

std::vector<const Match*> Candidates::in(Tier tier) {
  std::vector<Match>& matches = matches_;
  matches.clear();
  switch (tier) {
    case Tier::FinalAnswerIHope:
      add_i_hope(matches);
      break;
    case Tier::BoxOrFinalAnswer:
      add_boxes_and_final_answers(matches);
      break;
    case Tier::AnswerColon:
    case Tier::Answer:
      add_near_answer(tier == Tier::AnswerColon, matches);
      break;
    case Tier::Anywhere:
      latex_.find_all(false, matches);
      plain_.find_all(matches);
      break;
  }
  std::vector<const Match*> order;
  order.reserve(matches.size());
  for (const Match& match : matches) order.push_back(&match);
  std::sort(order.begin(), order.end(), [](const Match* a, const Match* b) {
    return std::tie(b->end, a->begin, a) < std::tie(a->end, b->begin, b);
  });
  return order;
}

}  // namespace fest
