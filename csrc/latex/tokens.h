// Splits normalised LaTeX where math-verify's lexer splits it: always the longest token, with no regard for
// where a command ends. So \cdots is \cdot and then s.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "text.h"

namespace fest {

// clang-format off
enum class Token : uint8_t {
  End, Plus, Minus, Times, Divide, PlusMinus, Bang, Degree, Underscore, Caret, Comma, Semicolon,
  OpenParen, CloseParen, OpenMath, CloseMath, OpenBrace, CloseBrace, OpenSet, CloseSet, OpenBracket, CloseBracket,
  Bar, OpenVert, CloseVert, OpenFloor, CloseFloor, OpenCeiling, CloseCeiling, OpenAngle, CloseAngle,
  BeginMatrix, EndMatrix, BeginArray, EndArray, NextColumn, NextRow,
  Equals, Comparison, Approximately, In, Union, NamedSet,
  Function, Gamma, Sqrt, Fraction, Binomial, Series, Integral, Limit, Arrow,
  Number, Scientific, Percentage, Infinity, SmallE, CapitalE, Differential, Letter, Glyph, Accent,
  // These never reach the parser.
  Skipped,
  Stray,        // has a place only beside something unsupported
  Unsupported,  // math-verify may read it; we do not
  Invalid,
};
// clang-format on

struct Lexeme {
  Token token;
  Text text;
  Text meaning = {};  // the name that different spellings share
};

// Ends with Token::End. Nothing if math-verify is sure to refuse the text.
std::optional<std::vector<Lexeme>> tokenize(Text latex);

// The longest fixed spelling at `i`; of no length, and Invalid, if there is none.
Lexeme fixed_spelling_at(Text latex, size_t i);

}  // namespace fest
