#include "judge.h"

#include <atomic>
#include <new>
#include <system_error>
#include <thread>

#include "algebra/exact.h"
#include "compare/compare.h"
#include "extract/answer.h"
#include "extract/boxes.h"

namespace fest {
namespace {

// Starting a thread costs about as much as this many jobs.
constexpr size_t kJobsPerThread = 32;

bool is_correct(const Job& job, bool strict) {
  Budget budget(job.response.size() + job.answer.size());
  Answer given;
  if (!strict)
    given = extract_answer(job.response, budget);
  else if (const auto box = last_complete_box(job.response))
    given = read_box(*box, budget);
  if (given.text.empty() && !given.value && !given.unsure) return false;

  Answer gold = extract_answer("$" + std::string(job.answer) + "$", budget);
  if (!strip(gold.text).empty() && strip(gold.text) == strip(given.text)) return true;
  for (const Answer* side : {&gold, &given})
    if (!side->value && !side->unsure) return false;
  for (Answer* side : {&gold, &given}) {
    if (side->unsure) throw Unsure{side->unsure};
    if (strict) side->value = with_exact_numbers(side->value, budget);
  }
  const Equal equal = compare(gold.value, given.value, budget);
  if (equal == Equal::Unknown) throw Unsure{"neither shown equal nor shown different"};
  return equal == Equal::Yes;
}

}  // namespace

Judgement judge(const Job& job, bool strict) {
  try {
    return {is_correct(job, strict)};
  } catch (const Unsure& unsure) {
    return {false, unsure.why};
  } catch (const std::bad_alloc&) {
    return {false, "out of memory"};
  }
}

std::vector<Judgement> judge_all(const std::vector<Job>& jobs, bool strict, size_t threads) {
  std::vector<Judgement> judgements(jobs.size());
  std::atomic<size_t> next{0};
  const auto work = [&] {
    for (size_t i; (i = next++) < jobs.size();) judgements[i] = judge(jobs[i], strict);
  };
  std::vector<std::thread> helpers;
  try {
    while (helpers.size() + 1 < std::min(threads, jobs.size() / kJobsPerThread)) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // The threads that did start share the work.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  return judgements;
}

}  // namespace fest
