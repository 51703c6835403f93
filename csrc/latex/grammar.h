// The language of answers, as data for the chart parser.
#pragma once

#include <cstdint>
#include <vector>

#include "latex/tokens.h"

namespace fest {

// What a node of the syntax tree is.
// clang-format off
enum class Form : uint8_t {
  None,  // a rule that leaves no node of its own
  Assignment, Rows, Row, PlusMinus, Relation, Union, Interval, Tuple, Set, NamedSet, Names,
  Sum, Product, Signed, Juxtaposition, Postfix, Suffix, Power, Subscript, Superscript,
  Group, Function, Call, Arguments, Root, Exponential, Fraction, Binomial, Matrix, MatrixRow,
  Name, Atom, Calculus, Unsupported,
};
// clang-format on

using TokenSet = uint64_t;
static_assert(static_cast<int>(Token::Skipped) <= 64);
constexpr TokenSet bit(Token token) { return TokenSet{1} << static_cast<int>(token); }

struct Pattern {
  enum class Op : uint8_t { Nothing, OneOf, Sequence, Choice, Rule };

  Op op;
  size_t left = 0,
         right = 0;  // indices of patterns. A rule has its body on the left, its number on the right
  Form form = Form::None;
  // These let the parser skip what cannot start here, and drop readings that nothing could follow.
  TokenSet first = 0, follow = 0;
  bool can_be_empty = false;
};

struct Grammar {
  std::vector<Pattern> patterns;
  size_t rules = 0, start = 0;
};

const Grammar& answer_grammar();

}  // namespace fest
