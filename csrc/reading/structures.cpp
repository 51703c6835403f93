// The grammar of what holds scalars: lists, relations, sets, brackets, matrices and units.
#include "bounds.h"
#include "reading/parser.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

constexpr size_t kMaxAnswerTokens = 4000;
constexpr int kMaxAnswerDepth = 80;
constexpr Text kRelations = "= approx ne < > le ge in", kSeparators = ", ; and or";

bool is_sign(const Token& token, Text signs) {
  return token.type == Type::Sign && is_among(token.text, signs);
}
bool is_word(const Token& token, Text words) {
  return token.type == Type::Word && is_among(lower(token.text), words);
}

Expr with_sign(Expr x, int sign) {
  if (x.kind == Kind::Function && x.text == "pm") return number(sign);
  for (Expr& arg : x.args) arg = with_sign(std::move(arg), sign);
  return x;
}

Expr alone_or(Expr list) { return list.args.size() == 1 ? std::move(list.args[0]) : std::move(list); }

// "for all x", "where k is an integer" and ", k \in \mathbb{Z}" say what a letter ranges over.
void drop_quantifier(Tokens& tokens) {
  for (size_t i = 1; i + 2 < tokens.size(); ++i) {
    const bool is_range = is_sign(tokens[i], ", (") && tokens[i + 1].type == Type::Letter &&
                          is_sign(tokens[i + 2], "in") && is_sign(tokens[i + 3], "setZ setN setR") &&
                          i + 6 >= tokens.size();
    if (!is_range && !is_word(tokens[i], "where") && !is_sign(tokens[i], "forall") &&
        !(is_word(tokens[i], "for") && is_word(tokens[i + 1], "all any every some each")))
      continue;
    const auto from = tokens.begin() + static_cast<std::ptrdiff_t>(i - is_sign(tokens[i - 1], ", ("));
    const auto offers_more = [](const Token& token) { return is_sign(token, "or"); };
    const auto is_a_letter = [](const Token& token) {
      return token.type != Type::Number && token.text.size() == 1 && is_letter(token.text[0]);
    };
    if (std::none_of(from, tokens.end(), offers_more) && std::any_of(from, tokens.end(), is_a_letter))
      tokens.erase(from, tokens.end() - 1);
    return;
  }
}

std::optional<Expr> read_whole(Tokens tokens) {
  try {
    return Parser(std::move(tokens)).whole();
  } catch (const Parser::Unreadable&) {
    return {};
  } catch (const Unsure&) {  // a number of too many digits
    return {};
  }
}

}  // namespace

std::optional<Expr> parse(Text answer, const Reading& reading) {
  Tokens tokens = tokens_of(answer, reading);
  if (tokens.size() > kMaxAnswerTokens) return {};
  drop_quantifier(tokens);
  if (auto whole = read_whole(tokens)) return whole;
  // Working that cannot be read may still end in a result that can, unless that is one of a list.
  size_t result = 0;
  int depth = 0;
  bool is_listed = false;
  for (size_t i = 0; i < tokens.size(); ++i) {
    depth += is_sign(tokens[i], "( [ { \\{ begin") - is_sign(tokens[i], ") ] } \\} end");
    if (depth == 0 && is_sign(tokens[i], "= approx")) result = i + 1;
    is_listed |= depth == 0 && is_sign(tokens[i], kSeparators);
  }
  if (result == 0 || is_listed) return {};
  return read_whole({tokens.begin() + static_cast<std::ptrdiff_t>(result), tokens.end()});
}

Parser::Deeper::Deeper(Parser& parser) : depth(parser.depth_) {
  if (++depth > kMaxAnswerDepth) throw Unreadable{};
}

bool Parser::sees(Text signs, size_t ahead) const { return is_sign(peek(ahead), signs); }

bool Parser::accept(Text signs) {
  if (!sees(signs)) return false;
  ++next_;
  return true;
}

void Parser::expect(Text signs) {
  if (!accept(signs)) throw Unreadable{};
}

Expr Parser::whole() {
  Expr result = list();
  if (peek().type != Type::End) throw Unreadable{};
  return result;
}

Expr Parser::list() {
  const Deeper deeper(*this);
  const bool is_outermost = depth_ == 1 || is_sign(tokens_[next_ - 1], "\\{");
  Expr groups{Kind::List, ";"};
  do {
    Expr group{Kind::List, ","};
    for (bool more = true; more;) {
      Expr next = item();
      const bool is_twofold = is_outermost && has(next, Kind::Function, "pm");
      if (is_twofold) group.args.push_back(with_sign(next, 1));
      group.args.push_back(is_twofold ? with_sign(std::move(next), -1) : std::move(next));
      for (more = false; sees(", and or") || (sees("\\\\") && depth_ == 1); ++next_, more = true)
        if (sees("or")) group.text = "or";
    }
    groups.args.push_back(alone_or(std::move(group)));
  } while (accept(";"));
  return alone_or(std::move(groups));
}

Expr Parser::item() {
  while (accept("= approx") ||
         (is_word(peek(), "approximately approx about around roughly exactly only 约 大约") &&
          peek(1).type != Type::End && ++next_)) {
  }
  const size_t begin = next_;
  std::optional<Expr> named = words();
  if (!named) return relation();
  if (peek().type == Type::End || sees(kSeparators) || sees(") ] } \\}")) return std::move(*named);
  if (peek().type == Type::Number && sees(":", 1)) ++next_;  // as in "Case 1:"
  if (accept(": = approx") || is_word(tokens_[next_ - 1], "is are equals")) {
    const Deeper deeper(*this);
    return node(Kind::Relation, "=", Expr{Kind::Words, named->text}, item());
  }
  next_ = begin;
  return relation();
}

std::optional<Expr> Parser::words() {
  // Capitals side by side name points or options in an order, so they are no product.
  size_t capitals = 0;
  while (peek(capitals).type == Type::Letter && peek(capitals).text.size() == 1 &&
         peek(capitals).text[0] <= 'Z')
    ++capitals;
  const bool is_ordering = capitals > 2 && peek(capitals).type == Type::End;
  if (!is_ordering && !(peek().type == Type::Word && (peek().text.size() > 1 || peek(1).type == Type::Word)))
    return {};
  std::string text;
  for (; peek().type == Type::Word || (is_ordering && peek().type == Type::Letter) ||
         (sees("- ' .") && peek(1).type != Type::Number);
       ++next_) {
    if (peek().type == Type::Sign ||
        (text.empty() && is_word(peek(), "the a an") && peek(1).type == Type::Word))
      continue;
    text += (text.empty() || is_ordering ? "" : " ") + lower(peek().text);
  }
  if (const auto value = number_named(text)) return number(*value);
  if (text == "all real numbers" || text == "all reals")
    return node(Kind::Bracketed, "()", Expr{Kind::Infinity, {}, {}, -1}, Expr{Kind::Infinity, {}, {}, 1});
  if (text == "no solution" || text == "no solutions" || text == "empty set" || text == "无解")
    return Expr{Kind::Set};
  return Expr{Kind::Words, text};
}

Expr Parser::relation() {
  Expr chain = node(Kind::Relation, "", sets());
  while (sees(kRelations) || (is_word(peek(), "is equals") && chain.text.empty())) {
    const std::string& sign = tokens_[next_++].text;
    chain.text += sign == "approx"              ? '~'
                  : sign == "ne"                ? '!'
                  : sign == "in"                ? 'e'
                  : is_among(sign, "is equals") ? '='
                                                : sign[0];
    chain.args.push_back(sets());
  }
  return alone_or(std::move(chain));
}

Expr Parser::sets() {
  Expr all = node(Kind::Union, "", side());
  while (accept("cup")) all.args.push_back(side());
  all = alone_or(std::move(all));
  if (!is_scalar(all) && accept("setminus -")) return node(Kind::Without, "", std::move(all), side());
  return all;
}

Expr Parser::side() {
  std::string outer = std::move(sign_unit_);
  sign_unit_.clear();
  Expr value = node(Kind::Ratio, "", sum());
  while (accept(":")) value.args.push_back(sum());
  if (value.args.size() > 1 && !std::all_of(value.args.begin(), value.args.end(), is_scalar))
    throw Unreadable{};
  value = alone_or(std::move(value));
  // Within a group, the value goes on, and a sign's unit is that of the whole.
  const bool is_part = is_scalar(value) && sees("} )") && !sees_unit() && depth_ > 1 && !in_tuple_;
  if (is_part) {
    if (sign_unit_.empty()) sign_unit_ = std::move(outer);
    return value;
  }
  std::string name = sign_unit_;
  if (sees_unit()) name += unit(value);
  if (accept("pmod")) name += " mod:" + shape_of(primary());
  sign_unit_ = std::move(outer);
  return name.empty() ? value : node(Kind::Quantity, std::move(name), std::move(value));
}

bool Parser::sees_unit() const {
  const auto is_name_at = [&](size_t ahead) {
    return peek(ahead).type == Type::Word && !is_word(peek(ahead), "is equals");
  };
  const bool is_temperature = sign_unit_ == "degree" && is_among(peek().text, "C F");
  const bool is_clock = is_among(lower(peek().text), "a p") && sees(".", 1);
  const bool is_hyphenated = sees("(") && sees("-", 2) && is_name_at(3) && peek(3).text.size() > 3;
  return is_name_at(0) || sees("%") || is_temperature || is_clock || is_hyphenated ||
         ((sees("( / [") || peek().text == "mu") && is_name_at(1) && !sees("+", 2)) ||
         (sees("frac") && sees("{", 1) && is_name_at(2) && !measure_of(peek(2).text).empty());
}

std::string Parser::unit(Expr& value) {
  for (int count = 0; count < 3 && is_scalar(value) && multiplier_of(peek().text); ++count)
    value = times(std::move(value), number(multiplier_of(tokens_[next_++].text)));
  // After variables, one upright letter is another of them.
  if (peek().type == Type::Word && peek().text.size() == 1 && is_scalar(value) && !is_constant(value))
    value = times(std::move(value), {Kind::Symbol, tokens_[next_++].text});
  std::string name;
  for (int open = 0; peek().type != Type::End;) {
    if (sees(kRelations) || sees("& \\\\ end cup \\}") || (open == 0 && (sees(kSeparators) || sees(") ] }"))))
      break;
    const Token& token = tokens_[next_++];
    if (token.type == Type::Word || token.type == Type::Letter) {
      const bool is_power = is_among(token.text, "squared cubed") && !name.empty();
      // In parentheses a word says what was counted, as in 9 (quarters).
      const bool is_a_note =
          open > 0 && !is_word(token, "not no wrong incorrect false maybe million millions");
      if (changes_the_value(token.text) && !is_power && !is_a_note) throw Unreadable{};
      name += token.text == "m" && name.size() > 2 && name.substr(name.size() - 3) == " mu" ? "" : " ";
      name += token.text;
    } else if (is_sign(token, "^")) {
      const bool is_grouped = accept("{"), is_negative = accept("-");
      if (sees("circ"))
        name += " degree";
      else if (peek().type == Type::Number && peek().text.size() == 1)
        name += (is_negative ? " ^-" : " ^") + peek().text;
      else
        throw Unreadable{};
      ++next_;
      if (is_grouped) expect("}");
    } else if (is_sign(token, "( [ { ) ] }")) {
      open += is_sign(token, "( [ {") ? 1 : -1;
      if (token.text == "}" && sees("{")) name += " /";  // between the two parts of a \frac
    } else if (is_sign(token, "% / $")) {
      name += token.text == "%" ? " percent" : token.text == "$" ? " dollar" : " /";
    } else if (!is_sign(token, "* - . ' frac")) {
      throw Unreadable{};
    }
  }
  for (const auto& [written, meant] : {std::pair(" mum", " um"), {" a m", " am"}, {" p m", " pm"}})
    replace_all(name, written, meant);
  return name;
}

Expr Parser::bracketed() {
  std::string brackets = tokens_[next_++].text;
  const int outer_bars = std::exchange(open_bars_, 0);
  int depth = 0;
  size_t ahead = 0;
  for (; peek(ahead).type != Type::End && depth >= 0 && !(depth == 0 && sees(", ;", ahead)); ++ahead)
    depth += sees("( [ {", ahead) - sees(") ] }", ahead);
  const bool outer_tuple = std::exchange(in_tuple_, depth == 0);
  Expr inside = list();
  in_tuple_ = outer_tuple;
  open_bars_ = outer_bars;
  brackets += peek().text;
  expect(") ]");
  if (inside.kind == Kind::List && inside.text != "or")
    return {Kind::Bracketed, brackets, std::move(inside.args)};
  if (brackets != "()" && brackets != "[]") throw Unreadable{};
  return inside;
}

Expr Parser::set() {
  if (accept("emptyset")) return {Kind::Set};
  if (accept("setR"))
    return node(Kind::Bracketed, "()", Expr{Kind::Infinity, {}, {}, -1}, Expr{Kind::Infinity, {}, {}, 1});
  expect("\\{");
  if (accept("\\}")) return {Kind::Set};
  const size_t bar = sees("in", 1) && sees("setR", 2) ? 3 : 1;
  const bool has_condition = peek().type == Type::Letter && sees("| :", bar);
  if (has_condition) next_ += bar + 1;
  Expr inside = list();
  expect("\\}");
  if (has_condition) return node(Kind::Union, "", std::move(inside));
  return {Kind::Set, "", inside.kind == Kind::List ? std::move(inside.args) : Exprs{std::move(inside)}};
}

Expr Parser::matrix() {
  expect("begin");
  Expr rows{Kind::Matrix};
  do {
    Expr row{Kind::List, ";"};
    do row.args.push_back(relation());
    while (accept("&"));
    rows.args.push_back(std::move(row));
  } while (accept("\\\\") && !sees("end"));
  expect("end");
  return rows;
}

}  // namespace fest::math
