// The native verdict on one response.
#pragma once

#include "equality/claim.h"
#include "text.h"

namespace fest {

struct Judgement {
  bool correct = false;
  const char* unsure = nullptr;  // why there is no verdict; null if there is one
};

// Of "math" and "math-strict".
Judgement judge(const math::Claim& claim, math::Means::Oracle oracle = {});

struct Job {
  Text response, answer;
};

Judgement judge_as_math_verify(const Job& job);

}  // namespace fest
