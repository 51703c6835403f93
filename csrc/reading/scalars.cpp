// The grammar of numbers and expressions.
#include "bounds.h"
#include "reading/parser.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

Expr checked(Expr x) {
  if (!is_scalar(x)) throw Parser::Unreadable{};
  return x;
}

bool is_whole(const Token& token) {
  return token.type == Type::Number && skip_digits(token.text, 0) == token.text.size();
}

Expr scaled(Expr decimal, int64_t exponent) {
  if (std::abs(exponent) > 1000) return times(std::move(decimal), raised(number(10), number(exponent)));
  decimal.number = decimal.number * Rational(10).power(exponent);
  decimal.place += static_cast<int>(exponent);
  return decimal;
}

// 27.0 is exact, since that is how files of floats hold 27. With a power of ten, any number may be rounded.
Expr decimal_from(Text literal, bool is_scientific) {
  if (literal.size() > kMaxDigits) throw Parser::Unreadable{};
  const size_t point = std::min(literal.find('.'), literal.size());
  const Text fraction = literal.substr(std::min(point + 1, literal.size()));
  const std::string digits = std::string(literal.substr(0, point)).append(fraction);
  Expr result = number({false, Natural::from_digits(digits), 1});
  if (fraction.find_first_not_of('0') != kNone || (is_scientific && point == 1))
    result.digits = static_cast<int>(digits.size() - std::min(digits.find_first_not_of('0'), digits.size()));
  return scaled(std::move(result), -static_cast<int64_t>(fraction.size()));
}

// As dy and dx are in dy/dx, which is not y/x.
bool is_a_differential(const Expr& x) { return x.kind == Kind::Product && x.args[0].text == "d"; }

Expr letter_named(std::string name) {
  return {name == "e" || name == "i" ? Kind::Constant : Kind::Symbol, std::move(name)};
}

}  // namespace

Expr Parser::sum() {
  const Deeper deeper(*this);
  Expr total{Kind::Sum};
  do {
    const std::string sign = peek().text;
    const bool has_sign = accept("+ - pm mp");
    Expr term = product();
    if (has_sign && sign != "+") {
      term = sign == "pm" ? checked(std::move(term)) : negated(checked(std::move(term)));
      if (sign != "-") term = times(node(Kind::Function, "pm"), std::move(term));
    }
    total.args.push_back(std::move(term));
    if (!is_scalar(total.args[0])) break;
    if (!is_scalar(total.args.back())) throw Unreadable{};
  } while (sees("+ - pm mp"));
  return total.args.size() == 1 ? std::move(total.args[0]) : std::move(total);
}

bool Parser::sees_factor() const {
  const Token& token = peek();
  if (sees_unit()) return false;
  if (token.type == Type::Letter) return !(integrals_ > 0 && token.text == "d");
  // Two numbers side by side are no product.
  if (token.type == Type::Number) return tokens_[next_ - 1].type != Type::Number;
  return sees("( [ { frac sqrt binom pi lfloor lceil overline vec hat dot ddot tilde sum prod int") ||
         (sees("|") && open_bars_ == 0) || (token.type == Type::Sign && is_function_name(token.text));
}

Expr Parser::product() {
  Expr total = node(Kind::Product, "", signed_factor());
  while (is_scalar(total.args[0]) && !sees_unit()) {
    if (accept("/")) {
      total.args.push_back(raised(checked(signed_factor()), number(-1)));
    } else if (accept("over choose mod")) {
      const std::string name = tokens_[next_ - 1].text;
      const Deeper deeper(*this);
      Expr right = checked(name == "mod" ? factor() : sum());
      return name == "over"
                 ? over(std::move(total), std::move(right))
                 : node(Kind::Function, name == "mod" ? "mod" : "binom", std::move(total), std::move(right));
    } else if (accept("*")) {
      total.args.push_back(checked(signed_factor()));
    } else if (sees_factor()) {
      total.args.push_back(checked(factor()));
    } else {
      break;
    }
  }
  return total.args.size() == 1 ? std::move(total.args[0]) : std::move(total);
}

Expr Parser::signed_factor() {
  if (accept("-")) return negated(checked(factor()));
  accept("+");
  return factor();
}

Expr Parser::factor() {
  const Deeper deeper(*this);
  Expr value = primary();
  for (int count = 0; count < 4 && is_scalar(value); ++count) {
    const size_t degree = sees("^") && sees("{", 1) && sees("circ", 2) && sees("}", 3) ? 4
                          : sees("^") && sees("circ", 1)                               ? 2
                                                                                       : sees("circ");
    if (degree) {
      next_ += degree;
      if (angles_ > 0)
        value = times(std::move(value), over({Kind::Constant, "pi"}, number(180)));
      else
        sign_unit_ = "degree";
    } else if (accept("^")) {
      // Plain text means 2^10 as 1024, where LaTeX would raise to the 1.
      const bool is_negative = accept("-");
      const bool is_plain = peek().type == Type::Number && !contains(peek().text, "E");
      Expr exponent = is_plain ? decimal_from(tokens_[next_++].text, false) : argument();
      value = raised(std::move(value), is_negative ? negated(std::move(exponent)) : std::move(exponent));
    } else if (accept("!")) {
      value = node(Kind::Function, accept("!") ? "factorial2" : "factorial", std::move(value));
    } else if (sees("%") && sees("* + - /", 1) && peek(2).type != Type::Word) {
      ++next_;
      value = over(std::move(value), number(100));
    } else {
      break;
    }
  }
  return value;
}

// Of a command: a group, or else one character, as in \frac12.
Expr Parser::argument() {
  const Deeper deeper(*this);
  if (is_whole(peek())) {
    std::string& digits = tokens_[next_].text;
    const int first = digits[0] - '0';
    if (digits.erase(0, 1).empty()) ++next_;
    return number(first);
  }
  if (peek().type == Type::Letter && peek(1).type != Type::Subscript)
    return letter_named(tokens_[next_++].text);
  return checked(primary());
}

Expr Parser::primary() {
  const Token& token = peek();
  if (accept("$ € £ ¥ ₹")) {
    const Deeper deeper(*this);
    sign_unit_ = token.text == "$" ? "dollar" : token.text;
    return signed_factor();
  }
  if (token.type == Type::Number) return numeral();
  if (token.type == Type::Letter || token.type == Type::Word || sees("overline vec hat dot ddot tilde"))
    return symbol();
  if (sees("( [")) return bracketed();
  if (sees("\\{ emptyset setR")) return set();
  if (sees("begin")) return matrix();
  if (sees("sum prod int lim")) return big_operator();
  if (token.type == Type::Sign && is_function_name(token.text)) return function();
  if (accept("pi")) return {Kind::Constant, "pi"};
  if (accept("infty")) return {Kind::Infinity, {}, {}, 1};
  if (accept("setZ setN setQ setC")) return {Kind::Symbol, token.text};
  if (accept("{")) {
    Expr inside = list();
    expect("}");
    if (inside.kind == Kind::List) inside.kind = Kind::Set;  // written without its backslashes
    return inside;
  }
  if (accept("frac binom")) {
    Expr top = argument(), bottom = argument();
    if (is_a_differential(top) && is_a_differential(bottom))
      top = times({Kind::Symbol, "d/d"}, std::move(top));
    return token.text == "frac" ? over(std::move(top), std::move(bottom))
                                : node(Kind::Function, "binom", std::move(top), std::move(bottom));
  }
  if (accept("sqrt")) {
    Expr index = sees("[") ? checked(bracketed()) : number(2);
    Expr under = peek().type == Type::Number ? numeral() : argument();
    return raised(checked(std::move(under)), raised(std::move(index), number(-1)));
  }
  expect("| lfloor lceil");
  const bool is_bar = token.text == "|";
  open_bars_ += is_bar;
  Expr inside = checked(sum());
  open_bars_ -= is_bar;
  expect(is_bar ? "|" : token.text == "lfloor" ? "rfloor" : "rceil");
  return node(Kind::Function, is_bar ? "abs" : token.text.substr(1), std::move(inside));
}

Expr Parser::numeral() {
  const Token& token = tokens_[next_++];
  const Text literal = token.text;
  if (const size_t mark = literal.find('E'); mark != kNone) {
    if (literal.size() - mark > 10) throw Unreadable{};
    return scaled(decimal_from(literal.substr(0, mark), true), std::stoll(token.text.substr(mark + 1)));
  }
  // AIME pads to three digits. A longer string of them may mean its zeros.
  if (is_whole(token) && literal.size() > 3 && literal[0] == '0' && peek().type != Type::Subscript)
    return {Kind::Words, token.text};
  if (sees("*") && peek(1).text == "10" && sees("^", 2)) {
    const size_t opens = sees("{ (", 3), sign = sees("- +", 3 + opens), last = 3 + opens + sign;
    if (is_whole(peek(last)) && peek(last).text.size() < 9 && (!opens || sees("} )", last + 1))) {
      const int64_t exponent = std::stoll(peek(last).text) * (sees("-", 3 + opens) ? -1 : 1);
      // Not after a division, where 1/2 * 10^3 is 500.
      if (next_ < 2 || tokens_[next_ - 2].text != "/") {
        next_ += last + 1 + opens;
        return scaled(decimal_from(literal, true), exponent);
      }
    }
  }
  Expr value = decimal_from(literal, false);
  if (peek().type == Type::Subscript) {
    sign_unit_ = "_" + tokens_[next_++].text;
    replace_all(sign_unit_, "(", "");
    replace_all(sign_unit_, ")", "");
  } else if (contains(literal, ".") && sees("overline dot")) {
    std::string period;
    while (accept("overline dot")) {
      const bool is_grouped = accept("{");
      if (!is_whole(peek())) throw Unreadable{};
      period += tokens_[next_++].text;
      if (is_grouped) expect("}");
      if (is_whole(peek()) && sees("dot", 1)) period += tokens_[next_++].text;
    }
    const Rational nines = decimal_from(std::string(period.size(), '9'), false).number;
    return number(value.number + scaled(decimal_from(period, false), value.place).number / nines);
  } else if (is_whole(token) && (sees("frac") || (is_whole(peek()) && sees("/", 1) && is_whole(peek(2))))) {
    // A mixed number, if a proper fraction of two numerals follows.
    size_t length = 1, digits = 0;
    for (; length < 7 && digits < 2 && (sees("{ }", length) || is_whole(peek(length))); ++length)
      if (is_whole(peek(length))) digits += sees("{", length - 1) ? 1 : peek(length).text.size();
    if (sees("frac") && (digits < 2 || (sees("{", length - 2) && !sees("}", length)))) return value;
    Expr part =
        sees("frac") ? primary() : over(decimal_from(peek().text, false), decimal_from(peek(2).text, false));
    if (is_whole(peek()) && sees("/", 1)) next_ += 3;
    const Rational &top = part.args[0].number, &bottom = part.args[1].args[0].number;
    if (!(top < bottom)) return times(std::move(value), std::move(part));
    return number(value.number + top / bottom);
  }
  return value;
}

Expr Parser::symbol() {
  std::string name = tokens_[next_++].text;
  const Type type = tokens_[next_ - 1].type;
  if (type == Type::Sign) {
    Expr under = argument();
    name += under.kind == Kind::Symbol ? under.text : shape_of(under);
  } else if (type == Type::Word && name.size() > 1) {  // within an expression, it is its letters after all
    if (name.size() > 4 || !is_letter(name[0])) return {Kind::Symbol, lower(name)};
    Expr letters{Kind::Product};
    for (const char letter : name) letters.args.push_back(letter_named({letter}));
    return letters;
  }
  for (;;) {
    if (peek().type == Type::Subscript) {
      name += "_" + tokens_[next_++].text;
    } else if (accept("'")) {
      name += "'";
    } else if (sees("^") && sees("{", 1) && sees("'", 2)) {
      for (next_ += 2; accept("'");) name += "'";
      expect("}");
    } else {
      break;
    }
  }
  // n(n + 1) is a product, and u(t) is not.
  const bool has_one_token = peek(1).type <= Type::Letter && sees(") ,", 2);
  if (!sees("(") || !(has_one_token || name == "f")) return letter_named(std::move(name));
  Expr inside = bracketed(), call{Kind::Call, std::move(name)};
  call.args = inside.kind == Kind::Bracketed ? std::move(inside.args) : Exprs{std::move(inside)};
  for (Expr& arg : call.args) arg = checked(std::move(arg));
  return call;
}

Expr Parser::function() {
  std::string name = tokens_[next_++].text;
  std::optional<Expr> base, exponent;
  if (accept("_")) base = peek().type == Type::Number && peek().text == "10" ? numeral() : argument();
  if (accept("^")) exponent = argument();
  const bool takes_an_angle = is_among(name, "sin cos tan cot sec csc");
  if (exponent && is_number(*exponent, -1) && is_among(name, "sin cos tan cot"))
    name = "arc" + name, exponent = {};
  angles_ += takes_an_angle;
  const bool is_enclosed = sees("( { [ \\{");
  Expr inside = is_enclosed ? primary() : node(Kind::Product, "", checked(signed_factor()));
  while (!is_enclosed && (peek().type == Type::Letter || sees("pi")) && sees_factor())
    inside.args.push_back(checked(factor()));
  angles_ -= takes_an_angle;
  if (!is_enclosed && inside.args.size() == 1) inside = Expr(std::move(inside.args[0]));

  Expr result{Kind::Function, name};
  const bool takes_several = is_among(name, "gcd lcm max min") && !is_scalar(inside) && !inside.args.empty();
  result.args = takes_several ? std::move(inside.args) : Exprs{std::move(inside)};
  for (Expr& arg : result.args) arg = checked(std::move(arg));
  if (name == "exp") result = raised({Kind::Constant, "e"}, std::move(result.args[0]));
  if (name == "log" || name == "lg") {
    result.text = "ln";
    result = over(std::move(result), node(Kind::Function, "ln", base.value_or(number(10))));
  }
  return exponent ? raised(std::move(result), std::move(*exponent)) : result;
}

// The arguments are the body, the variable, and its bounds or its limit.
Expr Parser::big_operator() {
  const std::string name = tokens_[next_++].text;
  Exprs bounds;
  std::string variable;
  const auto read_variable = [&] {
    if (peek().type != Type::Letter) throw Unreadable{};
    variable = tokens_[next_++].text;
  };
  expect("_");
  if (name == "int") {
    bounds.push_back(argument());
  } else {
    expect("{");
    read_variable();
    expect("= to");
    bounds.push_back(checked(sum()));
    expect("}");
  }
  if (name != "lim") expect("^"), bounds.push_back(argument());
  integrals_ += name == "int";
  Expr body = checked(name == "int" ? sum() : product());
  integrals_ -= name == "int";
  if (name == "int") read_variable(), read_variable();  // the d, and then the variable
  const Expr bound{Kind::Symbol, variable};
  Expr result = node(Kind::Function, name, substituted(body, variable, bound), bound);
  result.args.insert(result.args.end(), bounds.begin(), bounds.end());
  return result;
}

}  // namespace fest::math
