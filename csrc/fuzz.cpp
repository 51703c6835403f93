// libFuzzer's entry. An input is a gold answer, a response and a problem, with a NUL byte between each two.
#include <cstdint>
#include <cstdlib>

#include "finding/commitment.h"
#include "judge.h"

namespace {

fest::Text next_part(fest::Text& input) {
  const fest::Text part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

fest::Judgement judged(const std::string& gold, const fest::math::Response& response, bool needs_a_box) {
  const fest::math::Commitment found = fest::math::commitment_of(response, needs_a_box);
  fest::math::Claim claim{gold, std::string(response.problem), {}, found.boxes, {}};
  for (const auto& [value, phrase] : found.offers) claim.offers.push_back(value), claim.phrase = phrase;
  return fest::judge(claim);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fest::Text input(reinterpret_cast<const char*>(data), size);
  const std::string gold(next_part(input)), response(next_part(input)), problem(input);
  // In a box, the response reaches the parsers and the comparisons far more often.
  const std::string box = "\\boxed{" + response + "}";
  for (const std::string& text : {response, box}) {
    fest::judge_as_math_verify({text, gold});
    judged(gold, {text, problem, size % 4 == 0}, false);
  }
  fest::math::listed_boxes(response);
  // With an oracle, the comparison goes on where it would have stopped.
  if (size < 80)
    fest::judge({gold, {}, {response}, {}, {}}, [](auto& a, auto& b) { return a.size() < b.size(); });

  // Every gold equals itself, and thinking cannot change a verdict.
  if (!fest::judge({gold, problem, {gold}, {}, {}}).correct) std::abort();
  if (!fest::contains(response, "</think>")) {
    const std::string thought = "<think>\\boxed{" + std::to_string(size) + "}</think>" + box;
    if (judged(gold, {box}, true).correct != judged(gold, {thought}, true).correct) std::abort();
  }
  return 0;
}
