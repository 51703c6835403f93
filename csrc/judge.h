// The native verdict on one response.
#pragma once

#include <vector>

#include "text.h"

namespace fest {

struct Judgement {
  bool correct = false;
  const char* unsure = nullptr;  // why there is no verdict; null if there is one
};

struct Job {
  Text response, answer;
};

// With `strict`, only the last complete box counts and rationals compare exactly.
Judgement judge(const Job& job, bool strict);

std::vector<Judgement> judge_all(const std::vector<Job>& jobs, bool strict, size_t threads);

}  // namespace fest
