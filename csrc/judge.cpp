#include "judge.h"

#include <new>

#include "compare/compare.h"
#include "extract/answer.h"

namespace fest {
namespace {

bool math_verify_accepts(const Job& job) {
  Budget budget(job.response.size() + job.answer.size());
  const Answer given = extract_answer(job.response, budget);
  if (given.text.empty() && !given.value && !given.unsure) return false;

  const Answer gold = extract_answer("$" + std::string(job.answer) + "$", budget);
  if (!strip(gold.text).empty() && strip(gold.text) == strip(given.text)) return true;
  for (const Answer* side : {&gold, &given})
    if (!side->value && !side->unsure) return false;
  for (const Answer* side : {&gold, &given})
    if (side->unsure) throw Unsure{side->unsure};
  const Equal equal = compare(gold.value, given.value, budget);
  if (equal == Equal::Unknown) throw Unsure{"neither shown equal nor shown different"};
  return equal == Equal::Yes;
}

template <typename Decide>
Judgement judgement_of(Decide decide) {
  try {
    return {decide()};
  } catch (const Unsure& unsure) {
    return {false, unsure.why};
  } catch (const math::Overrun&) {
    return {false, "too much work"};
  } catch (const std::bad_alloc&) {
    return {false, "out of memory"};
  }
}

}  // namespace

Judgement judge(const math::Claim& claim, math::Means::Oracle oracle) {
  math::Means means(std::move(oracle));
  return judgement_of([&] { return math::holds(claim, means); });
}

Judgement judge_as_math_verify(const Job& job) {
  return judgement_of([&] { return math_verify_accepts(job); });
}

}  // namespace fest
