// Tells formulas from the words around them. Each function is given a few sentences, never a whole response.
#pragma once

#include <string>
#include <vector>

#include "text.h"

namespace fest::math {

struct Piece {
  Text text;
  bool is_formula = false;
  std::string word = {};  // in lower case, if it is not a formula
};

struct Sentence {
  std::vector<Piece> pieces;
  Text text = {};
  char stop = 0;  // '.', '?', '!' or '\n'; 0 if the text ends within it

  bool has_formula() const;
  bool has_word(Text words) const;
};

// Formulas that only "and", "or" or a comma parts are one, so that a list of guesses stays a list. A formula
// takes with it a unit of measure, and any word that changes its value.
std::vector<Sentence> sentences_of(Text text);

inline size_t offset_in(Text whole, Text part) { return static_cast<size_t>(part.data() - whole.data()); }
inline size_t end_in(Text whole, Text part) { return offset_in(whole, part) + part.size(); }

// Its words and numbers in lower case, each after a space, and one more space.
std::string plain_words(Text text);

// Whether any of `phrases`, each plain words, is in `plain`.
bool says(Text plain, std::initializer_list<Text> phrases);

}  // namespace fest::math
