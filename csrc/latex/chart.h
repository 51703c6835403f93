// A parser for an ambiguous grammar. Each rule is tried once at each token and keeps its preferred reading
// for every possible end. That finds the tree which unlimited backtracking would, in polynomial time.
#pragma once

#include <optional>
#include <vector>

#include "bounds.h"
#include "latex/grammar.h"

namespace fest {

// Tokens are not nodes: an operator is found as the token before its operand.
struct Syntax {
  Form form;
  size_t begin, end;  // token indices
  std::vector<Syntax> children;
};

// Nothing if the tokens are not an answer.
std::optional<Syntax> parse_tokens(const std::vector<Lexeme>& lexemes, Budget& budget);

}  // namespace fest
