#include "equality/copying.h"

#include "equality/equal.h"
#include "equality/scalars.h"
#include "finding/prose.h"
#include "reading/parser.h"

namespace fest::math {
namespace {

constexpr size_t kProblemBytes = 20'000;

bool is_a_quotient(const Expr& x) {
  return x.kind == Kind::Product && x.args.size() == 2 && x.args[0].kind == Kind::Number &&
         x.args[1].kind == Kind::Power && x.args[1].args[0].kind == Kind::Number &&
         is_number(x.args[1].args[1], -1);
}

// A number, or a fraction in lowest terms: there is nothing in it to work out.
bool is_a_numeral(const Expr& x) {
  if (x.kind == Kind::Product && x.args.size() == 2 && is_number(x.args[0], -1))
    return is_a_numeral(x.args[1]);
  if (!is_a_quotient(x)) return x.kind <= Kind::Symbol;
  const Rational &top = x.args[0].number, &bottom = x.args[1].args[0].number;
  return top.is_integer() && bottom.is_integer() && bottom != 1 && top.rough_digits() < 300 &&
         gcd(top.numerator(), bottom.numerator()).is_one();
}

// Exponents of -1 and the like are the parser's, not the writer's.
std::set<std::string> numbers_in(const Expr& x) {
  std::set<std::string> numbers;
  any_part(x, [&](const Expr& part) {
    if (part.kind == Kind::Number && part.number != -1) numbers.insert(part.number.abs().text());
    return false;
  });
  return numbers;
}

size_t size_of(const Expr& x) {
  size_t size = 1;
  for (const Expr& arg : x.args) size += size_of(arg);
  return size;
}

std::set<std::string> shapes_in(const Expr& x, Means& means) {
  std::set<std::string> shapes;
  any_part(x, [&](const Expr& part) {
    means.spend(10 * shapes.insert(shape_of(part)).first->size());
    return false;
  });
  return shapes;
}

Exprs expressions_in(Text problem) {
  Exprs found;
  for (const Sentence& sentence : sentences_of(problem.substr(0, kProblemBytes))) {
    for (const Piece& piece : sentence.pieces) {
      if (!piece.is_formula) continue;
      const Text text = piece.text.substr(0, piece.text.find_last_not_of("=?:$ ") + 1);
      if (auto read = parse(text)) found.push_back(std::move(*read));
    }
  }
  return found;
}

bool is_arithmetic(const Expr& x, bool with_division) {
  return !any_part(x, [&](const Expr& part) {
    const bool divides = part.kind == Kind::Power && is_number(part.args[1], -1);
    return part.kind != Kind::Number && part.kind != Kind::Sum && part.kind != Kind::Product &&
           !(divides && with_division);
  });
}

}  // namespace

bool is_copied(const Expr& given_whole, const Expr& gold_whole, Text problem, Means& means) {
  if (problem.empty()) return false;
  // An equation or an inequality that the problem gives, unless it is solved already.
  if (given_whole.kind == Kind::Relation && !is_name(given_whole.args[0]) && has(given_whole, Kind::Symbol) &&
      shape_of(given_whole) != shape_of(gold_whole))
    for (const Expr& expression : expressions_in(problem))
      if (shape_of(expression) == shape_of(given_whole)) return true;

  const Expr &given = without_unit(result_of(given_whole)), &gold = without_unit(result_of(gold_whole));
  const bool is_unconverted =
      is_a_quotient(given) && gold.digits > 0 && says(plain_words(problem), {"decimal"});
  if ((is_a_numeral(given) && !is_unconverted) || given.kind == Kind::Words) return false;
  const std::string shape = shape_of(given);
  if (shapes_in(gold_whole, means).count(shape)) return false;

  const bool is_gold_plain = is_a_numeral(gold) && is_constant(gold);
  const std::set<std::string> used = numbers_in(given);
  std::set<std::string> offered;
  for (const Expr& expression : expressions_in(problem)) {
    if (shapes_in(expression, means).count(shape) && is_scalar(given)) return true;
    const std::set<std::string> numbers = numbers_in(expression);
    offered.insert(numbers.begin(), numbers.end());
    // The expression that was to be worked out, respelled or padded and no shorter: 33 + 27 + 1 - 1.
    if (is_scalar(expression) && is_scalar(given) && is_scalar(gold) && size_of(given) > size_of(gold) &&
        size_of(given) >= size_of(expression) && !is_a_numeral(expression) &&
        !shapes_in(gold, means).count(shape_of(expression)) &&
        std::includes(used.begin(), used.end(), numbers.begin(), numbers.end()) &&
        scalars_equal(gold, expression, means))
      return true;
  }
  // Or the sum that the problem has in words, only set up.
  const auto from_problem =
      std::count_if(used.begin(), used.end(), [&](auto& each) { return offered.count(each); });
  return is_gold_plain && is_arithmetic(given, gold.kind == Kind::Number && gold.number.is_integer()) &&
         from_problem >= std::min<std::ptrdiff_t>(2, static_cast<std::ptrdiff_t>(used.size()));
}

}  // namespace fest::math
