// Turns a syntax tree into a value. Its methods are in scalars.cpp and structures.cpp.
#pragma once

#include "algebra/value.h"
#include "latex/chart.h"

namespace fest {

class Reader {
 public:
  // Null if the text does not parse. `real` is whether its symbols are.
  static Value read(Text latex, bool real, Budget& budget, int depth = 0);

 private:
  Reader(const std::vector<Lexeme>& lexemes, bool real, Budget& budget, int depth)
      : lexemes_(lexemes), real_(real), budget_(budget), depth_(depth) {}

  Value value_of(const Syntax& node);
  Values values_of(const std::vector<Syntax>& nodes);
  const Lexeme& first_of(const Syntax& node) const { return lexemes_[node.begin]; }
  const Lexeme& operator_before(const Syntax& parent, size_t child) const {
    return lexemes_[parent.children[child - 1].end];
  }
  std::string text_between(size_t begin, size_t end) const;

  Value scalar(const Syntax& node);
  Value arithmetic(const Syntax& node);
  Value juxtaposition(const Syntax& node);
  Value with_suffixes(const Syntax& node);
  Value group(const Syntax& node);
  Value fraction(const Syntax& node);
  Value known_function(const Syntax& node);
  Value call(const Syntax& node);
  Value name(const Syntax& node);
  Value atom(const Syntax& node);
  Value script(const Syntax& node, Form which);

  std::vector<Values> rows(const Syntax& node);
  Value listing(const Syntax& node);
  Value relations(const Syntax& node);
  Value united(const Syntax& node);
  Value matrix(const Syntax& node);

  const std::vector<Lexeme>& lexemes_;
  const bool real_;
  Budget& budget_;
  int depth_;
};

}  // namespace fest
