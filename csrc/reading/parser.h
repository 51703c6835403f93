// Reads an answer whole, or not at all.
#pragma once

#include <optional>
#include <utility>

#include "reading/expr.h"
#include "reading/lexer.h"

namespace fest::math {

// Nothing for text that is no answer in the grammar, or is past the limits: it can equal only its own
// spelling.
std::optional<Expr> parse(Text answer, const Reading& reading = {});

// Recursive descent. structures.cpp has the rules down to `side`, and scalars.cpp those from `sum`.
class Parser {
 public:
  struct Unreadable {};

  explicit Parser(Tokens tokens) : tokens_(std::move(tokens)) {}
  Expr whole();

 private:
  // Counts one level of recursion for as long as it lives.
  struct Deeper {
    explicit Deeper(Parser& parser);
    ~Deeper() { --depth; }
    int& depth;
  };

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  bool sees(Text signs, size_t ahead = 0) const;
  bool accept(Text signs);
  void expect(Text signs);

  Expr list();
  Expr item();
  std::optional<Expr> words();
  Expr relation();
  Expr sets();
  Expr side();
  bool sees_unit() const;
  std::string unit(Expr& value);
  Expr bracketed();
  Expr set();
  Expr matrix();

  Expr sum();
  Expr product();
  bool sees_factor() const;
  Expr signed_factor();
  Expr factor();
  Expr primary();
  Expr argument();
  Expr numeral();
  Expr symbol();
  Expr function();
  Expr big_operator();

  Tokens tokens_;
  size_t next_ = 0;
  int depth_ = 0, open_bars_ = 0, angles_ = 0, integrals_ = 0;
  bool in_tuple_ = false;
  std::string sign_unit_;  // that a sign within the value gave it: $, a degree or a base
};

}  // namespace fest::math
