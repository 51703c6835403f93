// The answer that a response commits to. It is found without the gold, so it cannot be the one that fits.
#pragma once

#include <string>
#include <vector>

#include "text.h"

namespace fest::math {

struct Response {
  Text text, problem = {};
  bool cut_off = false;
};

struct Offer {
  std::string value, phrase;
};

struct Commitment {
  const char* form = "";  // "box", "tag", "statement" or "closing"; empty if there is no answer
  // The last one, after any that are offered with it: as alternatives, or as the parts of one answer.
  std::vector<Offer> offers = {};
  std::vector<std::string> boxes = {};  // every different one, which may each answer a part of the problem
  std::string said = {};                // all that follows the thinking, if nothing in it is marked
};

Commitment commitment_of(const Response& response, bool needs_a_box);

// What the last box of a solution holds, after any that are listed just before it.
std::vector<Text> listed_boxes(Text solution);

}  // namespace fest::math
