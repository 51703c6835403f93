// The places where math-verify looks for an answer, in the order in which it looks.
#pragma once

#include <vector>

#include "extract/delimited.h"
#include "extract/plain.h"

namespace fest {

enum class Tier {
  FinalAnswerIHope,  // "final answer is X. I hope"
  BoxOrFinalAnswer,  // a box, or "final answer ... is X"
  AnswerColon,       // "answer: ... X"
  Answer,            // "answer ... X"
  Anywhere,
};
constexpr Tier kTiers[] = {Tier::FinalAnswerIHope, Tier::BoxOrFinalAnswer, Tier::AnswerColon, Tier::Answer,
                           Tier::Anywhere};

class Candidates {
 public:
  Candidates(Text text, Budget& budget);

  // The tier's matches: the one that ends last comes first, and of those the longest. They
  // last until the next call.
  std::vector<const Match*> in(Tier tier);

 private:
  template <typename Search>
  void after_each_answer(bool final, Search search, std::vector<Match>& matches);
  template <typename Search>
  std::optional<Match> within(size_t i, int chars, bool one_line, Search search);
  template <typename Search>
  std::optional<Match> after_is(size_t i, bool one_line, Search search);
  std::optional<Match> plain_near(size_t i);

  void add_i_hope(std::vector<Match>& matches);
  void add_boxes_and_final_answers(std::vector<Match>& matches);
  void add_near_answer(bool colon, std::vector<Match>& matches);

  Text text_;
  Budget& budget_;
  DelimitedMath latex_;
  PlainMath plain_;
  std::vector<size_t> answers_;  // where the word "answer" starts, in any case
  std::vector<Match> matches_;
};

}  // namespace fest
