// libFuzzer's entry. An input is a gold answer, a NUL byte and a response.
#include <cstdint>
#include <cstdlib>

#include "judge.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const fest::Text input(reinterpret_cast<const char*>(data), size);
  const size_t split = std::min(input.find('\0'), size);
  const fest::Text answer = input.substr(0, split), response = input.substr(std::min(split + 1, size));
  fest::judge({response, answer}, false);

  // In a box, the response reaches the parser and the comparisons far more often.
  const std::string box = "\\boxed{" + std::string(response) + "}";
  fest::judge({box, answer}, false);
  const fest::Judgement strict = fest::judge({box, answer}, true);

  // Under the strict rule, what comes before the last box cannot matter.
  const fest::Judgement after_text = fest::judge({"The final answer is $7$. I hope " + box, answer}, true);
  if (!strict.unsure && !after_text.unsure && strict.correct != after_text.correct) std::abort();
  return 0;
}
