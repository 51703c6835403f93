#include "reading/lexer.h"

#include "reading/vocabulary.h"

namespace fest::math {
namespace {

constexpr Text kUprightFonts =
    "text textrm textbf textit textnormal textsf texttt mathrm mbox operatorname rm";
constexpr Text kOtherFonts = "mathbf mathit mathsf boldsymbol bm emph boxed fbox underline mathcal";
constexpr Text kDress =
    "left right big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr displaystyle textstyle limits bf it angle "
    "triangle ( ) [ ] ! middle large Large LARGE huge Huge small";
constexpr Text kGreek =
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi rho sigma tau phi chi psi "
    "omega "
    "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega hbar ell";
// clang-format off
constexpr std::pair<Text, Text> kSynonyms[] = {
    {"frac", "dfrac tfrac cfrac"}, {"binom", "dbinom tbinom"}, {"*", "times cdot ast"}, {"/", "div"}, {"=", "equiv"}, {"-", "negative minus"}, {"+", "plus"},
    {"le", "leq leqslant leqq"}, {"ge", "geq geqslant geqq"}, {"ne", "neq"}, {"<", "lt"}, {">", "gt"},
    {"approx", "simeq sim thickapprox"}, {"|", "vert lvert rvert mid"}, {"\\{", "{ lbrace"}, {"\\}", "} rbrace"},
    {"infty", "inf infinity oo"}, {"emptyset", "varnothing"}, {"setminus", "backslash smallsetminus"},
    {"'", "prime"}, {"circ", "degree"}, {"to", "rightarrow"}, {"mod", "bmod"}, {"or", "lor vee"},
    {"and", "land wedge"}, {"dots", "ldots cdots"}, {"(", "langle"}, {")", "rangle"}, {"phi", "varphi"},
    {"epsilon", "varepsilon"}, {"theta", "vartheta"}, {"overline", "bar"}, {"vec", "overrightarrow"},
    {"tan", "tg"}, {"cot", "ctg"}, {"arcsin", "asin"}, {"arccos", "acos"}, {"arctan", "atan arctg"},
};
// clang-format on

Text usual_name(Text name) {
  for (const auto& [usual, others] : kSynonyms)
    if (is_among(name, others)) return usual;
  return name;
}

class Lexer {
 public:
  Lexer(Text text, const Reading& reading) : text_(text), reading_(reading) {}

  Tokens run() {
    while (i_ < text_.size()) step();
    while (!tokens_.empty() && tokens_.back().type == Type::Sign &&
           is_among(tokens_.back().text, ". , ; $ \\\\"))
      tokens_.pop_back();
    tokens_.push_back({Type::End, ""});
    return std::move(tokens_);
  }

 private:
  enum class Brace { Group, Font, Upright };

  void step() {
    const char c = text_[i_];
    if (const size_t length = space_at(text_, i_); length || c == '~') {
      i_ += std::max<size_t>(length, 1);
      spaced_ = true;
    } else if (is_digit(c) || (c == '.' && is_digit(at(text_, i_ + 1)) && !is_letter(at(text_, i_ - 1)))) {
      read_number();
    } else if (is_letter(c)) {
      read_letters();
    } else if (c == '\\') {
      read_command();
    } else if (!is_ascii(c)) {
      read_other_script();
    } else {
      read_sign(c);
    }
  }

  void add(Type type, Text text) {
    tokens_.push_back({type, std::string(text)});
    spaced_ = false;
  }
  bool follows(Type type) const { return !tokens_.empty() && tokens_.back().type == type; }
  bool follows_sign(Text signs) const { return follows(Type::Sign) && is_among(tokens_.back().text, signs); }

  size_t letters_end(size_t i) const {
    while (is_letter(at(text_, i))) ++i;
    return i;
  }

  // A bare comma in brackets parts a tuple, as in (1,250).
  size_t after_thousands_mark(size_t i) const {
    size_t end = after_any(text_, i, {",\\! ", ",\\!", "{,}", "\\,", "\\ ", " "});
    if (end == kNone && at(text_, i) == ',' && brackets_ == 0 && !reading_.commas_separate) end = i + 1;
    return end != kNone && skip_digits(text_, end) == end + 3 ? end : kNone;
  }

  void read_number() {
    size_t end = skip_digits(text_, i_);
    std::string digits(slice(text_, i_, end));
    const bool is_listed = at(text_, i_ - 1) == ',' && is_digit(at(text_, i_ - 2));
    if (!digits.empty() && digits.size() <= 3 && !is_listed && !follows_sign("frac ^ sqrt")) {
      std::string grouped = digits == "0" ? "0." : digits;
      size_t last = end;
      for (size_t next; (next = after_thousands_mark(last)) != kNone; last = next + 3)
        grouped += text_.substr(next, 3);
      if (last > end && !(at(text_, last) == ',' && is_digit(at(text_, last + 1))))
        digits = grouped, end = last;
    }
    const size_t point = after_any(text_, end, {".", "{,}"});
    if (point != kNone && !contains(digits, ".") &&
        (is_digit(at(text_, point)) || after_any(text_, point, {"\\overline", "\\bar", "\\dot{"}) != kNone)) {
      end = skip_digits(text_, point);
      digits.append(".").append(slice(text_, point, end));
    } else if (at(text_, end) == '.' && is_one_of(at(text_, end + 1), "/eE")) {
      ++end;  // as Python writes it: -1./3
    }
    const size_t exponent = end + 1 + is_one_of(at(text_, end + 1), "+-");
    const bool has_e = at(text_, end) == 'E' || (at(text_, end) == 'e' && !reading_.e_is_euler);
    if (has_e && is_digit(at(text_, exponent))) {
      digits.append("E").append(slice(text_, end + 1, skip_digits(text_, exponent)));
      end = skip_digits(text_, exponent);
    }
    add(Type::Number, digits);
    i_ = end;
    const size_t ordinal = after_any(text_, i_, {"^{\\text{", "^\\text{", "^{\\mathrm{", "^{", "\\text{"});
    const size_t suffix = ordinal == kNone ? i_ : ordinal;
    if (is_among(slice(text_, suffix, letters_end(suffix)), "st nd rd th")) {
      const bool fits = text_[suffix] == 't'
                            ? digits.back() > '3' || digits.back() == '0' || digits.size() > 1
                            : digits.back() == (text_[suffix] == 's'   ? '1'
                                                : text_[suffix] == 'n' ? '2'
                                                                       : '3');
      if (!fits) return;
      const Text opened = slice(text_, i_, suffix);
      i_ = suffix + 2;
      for (const char c : opened)
        if (c == '{') i_ = skip_optional(text_, i_, '}');
    }
  }

  // Plain letters after a number are a unit only if nobody would write them as a product, as 2mg may be.
  bool is_plain_unit(Text letters, size_t end) const {
    if (measure_of(letters).empty()) return false;
    if (reading_.letters_are_units || is_among(letters, "cm km kg mm mph eV Hz lbs hrs")) return true;
    const Text divisor = at(text_, end) == '/' ? slice(text_, end + 1, letters_end(end + 1)) : Text();
    const bool is_a_rate =
        !measure_of(divisor).empty() && (divisor.size() > 1 || (divisor == "s" && is_among(letters, "m ft")));
    return is_a_rate || (spaced_ && letters.size() > 1 && !is_among(letters, "mg ms dm um"));
  }

  void read_letters() {
    if (has_at(text_, i_, "np.")) i_ += 3;
    const size_t end = letters_end(i_);
    const Text letters = slice(text_, i_, end), name = usual_name(letters);
    const bool after_value = follows(Type::Number) || follows_sign("} pi )");
    const bool is_time = after_value && is_among(letters, "sec min") && !is_one_of(at(text_, end), "({");
    if (letters == "x" && follows(Type::Number) && has_at(text_, skip_spaces(text_, end), "10^")) {
      add(Type::Sign, "*");
    } else if (letters == "U" && follows_sign(") ]") && is_one_of(at(text_, skip_spaces(text_, end)), "([")) {
      add(Type::Sign, "cup");
    } else if ((is_function_name(name) && !is_time) || is_among(name, "sqrt pi infty mod") ||
               (is_among(name, "- +") && is_digit(at(text_, skip_spaces(text_, end)))) ||
               is_among(lower(letters), "and or")) {
      add(Type::Sign, lower(name));
    } else if (is_word(letters, end, after_value)) {
      add(Type::Word, letters);
    } else if (letters.size() > 3 && is_function_name(letters.substr(0, 3))) {
      add(Type::Sign, letters.substr(0, 3));
      i_ += 3;
      return;
    } else {
      for (size_t k = 0; k < letters.size(); ++k) add(Type::Letter, letters.substr(k, 1));
    }
    i_ = end;
  }

  bool is_word(Text letters, size_t end, bool after_value) const {
    if (letters.size() == 1 && follows(Type::Word))
      return !is_one_of(at(text_, skip_spaces(text_, end)), "=(_");
    if (upright_ > 0) return letters.size() > 1 || !measure_of(letters).empty();
    const bool is_noted = follows_sign("(") && tokens_.size() > 1 && tokens_.end()[-2].type == Type::Number;
    if ((after_value || is_noted) && is_plain_unit(letters, end)) return true;
    if (follows(Type::Word) ||
        (follows_sign("/") && tokens_.size() > 1 && tokens_.end()[-2].type == Type::Word))
      return true;
    if (is_one_of(at(text_, end), "^_") || (after_value && !spaced_ && letters.size() < 5)) return false;
    return reads_as_a_word(letters) || (after_value && spaced_ && letters == "sq");
  }

  void read_other_script() {
    // Chinese has no spaces, so these are split from the unit that they qualify.
    size_t end = after_any(text_, i_, {"平方", "立方", "每"});
    if (end == kNone) {
      end = next_char(text_, i_);
      while (end < text_.size() && !is_ascii(text_[end]) && !space_at(text_, end) &&
             !has_at(text_, end, "每"))
        end = next_char(text_, end);
    }
    const Text word = slice(text_, i_, end);
    add(is_among(word, "€ £ ¥ ₹") && !follows(Type::Number) ? Type::Sign : Type::Word, word);
    i_ = end;
  }

  // A group or one character, as it is written.
  Text read_raw() {
    const size_t begin = i_ = skip_spaces(text_, i_);
    if (at(text_, i_) == '\\') i_ = letters_end(i_ + 1);
    if (at(text_, i_) == '{') {
      for (int depth = 0; i_ < text_.size();) {
        depth += (text_[i_] == '{') - (text_[i_] == '}');
        ++i_;
        if (depth == 0) break;
      }
    } else if (i_ == begin && i_ < text_.size()) {
      i_ = is_digit(text_[i_]) ? skip_digits(text_, i_) : next_char(text_, i_);
    }
    return slice(text_, begin, i_);
  }

  std::string read_label() {
    std::string raw(read_raw()), label;
    for (const Text font : {"\\text", "\\mathrm", "\\rm"}) replace_all(raw, font, "");
    for (const char c : raw)
      if (!is_one_of(c, "{}\\ ")) label += c;
    return label;
  }

  void read_command() {
    // JSON that was escaped twice doubles each backslash.
    if (at(text_, i_ + 1) == '\\' && environments_ == 0 && letters_end(i_ + 2) > i_ + 3) ++i_;
    // Some data sets have lost the space after it.
    const size_t quad = after_any(text_, i_, {"\\quad", "\\qquad"});
    const size_t end = quad != kNone ? quad : std::min(std::max(letters_end(i_ + 1), i_ + 2), text_.size());
    const Text written = slice(text_, i_ + 1, end), name = usual_name(written);
    i_ = end;
    // NuminaMath has units with their letters lost, as in 4\mathrm{~}/\mathrm{}.
    const size_t blank = name == "mathrm" ? after_any(text_, i_, {"{}", "{~}"}) : kNone;
    if (blank != kNone && (follows(Type::Number) || follows_sign("/")) && !is_digit(at(text_, blank))) {
      i_ = blank;
      add(Type::Word, "unit");
    } else if (is_among(name, kUprightFonts) || is_among(name, kOtherFonts)) {
      if (at(text_, skip_spaces(text_, i_)) != '{') return;
      i_ = skip_spaces(text_, i_) + 1;
      const bool is_upright = is_among(name, kUprightFonts);
      braces_.push_back(is_upright ? Brace::Upright : Brace::Font);
      upright_ += is_upright;
    } else if (written == " " || is_among(name, ", ; : quad qquad \n")) {
      spaced_ = true;
    } else if (is_among(written, kDress)) {
      if (written.size() > 1) i_ = skip_optional(text_, i_, '.');
    } else if (name == "begin" || name == "end") {
      read_environment(name);
    } else if (name == "color" || name == "textcolor") {
      read_raw();
    } else if (name == "mathbb") {
      add(Type::Sign, "set" + read_label());
    } else if (name == "AA" || (name == "Omega" && spaced_ && follows(Type::Number))) {
      add(Type::Word, name);
    } else {
      brackets_ += (name == "\\{" || name == "(") - (name == "\\}" || name == ")");
      add(is_among(name, kGreek) ? Type::Letter : Type::Sign, name == "\\" ? "\\\\" : name);
    }
  }

  void read_environment(Text command) {
    const std::string name = read_label();
    if (name == "array" && command == "begin") read_raw();
    if (!is_among(name, "matrix pmatrix bmatrix smallmatrix array")) {
      if (is_among(name, "vmatrix Vmatrix")) add(Type::Sign, name);
      return;
    }
    environments_ += command == "begin" ? 1 : -1;
    add(Type::Sign, command);
  }

  void read_sign(char c) {
    const size_t begin = i_++;
    if (c == '&' && follows_sign(",")) tokens_.pop_back();
    if (c == '$' || c == '`' || c == '"' || (c == '&' && environments_ == 0)) return;
    if (c == '_' && !follows_sign("log sum prod int lim")) return add(Type::Subscript, read_label());
    if (c == '{' && at(text_, skip_spaces(text_, i_)) == '}') {
      i_ = skip_spaces(text_, i_) + 1;
      return;
    }
    if (const size_t note = has_at(text_, begin, "<<") ? text_.substr(begin, 200).find(">>") : kNone;
        note != kNone) {
      i_ = begin + note + 2;  // GSM8K's calculator
      return;
    }
    if (c == '*' && at(text_, i_) == '*') {
      const char next = at(text_, ++i_);
      const bool is_power =
          !bold_ && !tokens_.empty() && !spaced_ && (is_digit(next) || is_one_of(next, "(-"));
      if (is_power) return add(Type::Sign, "^");
      bold_ = !bold_;
      return;
    }
    if (is_one_of(c, ")]") && follows_sign(".")) tokens_.pop_back();
    if (c == '{') braces_.push_back(Brace::Group);
    if (c == '}' && braces_.empty()) return;
    if (c == '=' && environments_ == 0 && follows_sign("\\\\"))
      tokens_.pop_back();  // the working goes on in a new row
    if (c == '}') {
      const Brace closed = braces_.back();
      braces_.pop_back();
      upright_ -= closed == Brace::Upright;
      if (closed != Brace::Group) return;
    }
    if (is_one_of(c, "<>") && at(text_, i_) == '=') return ++i_, add(Type::Sign, c == '<' ? "le" : "ge");
    if (c == '!' && spaced_ && at(text_, i_) == '=') return ++i_, add(Type::Sign, "ne");
    brackets_ += is_one_of(c, "([") - is_one_of(c, ")]");
    add(Type::Sign, text_.substr(begin, 1));
  }

  const Text text_;
  const Reading reading_;
  Tokens tokens_;
  std::vector<Brace> braces_;
  size_t i_ = 0;
  int upright_ = 0, brackets_ = 0, environments_ = 0;
  bool spaced_ = false, bold_ = false;
};

}  // namespace

Tokens tokens_of(Text answer, const Reading& reading) { return Lexer(answer, reading).run(); }

std::string spelling_of(Text answer) {
  std::string spelling;
  Type before = Type::End;
  const Tokens tokens = tokens_of(answer);
  for (size_t i = 0; i < tokens.size(); ++i) {
    const auto& [type, text] = tokens[i];
    const auto wraps_one = [&](size_t open) {
      return open < i + 1 && open + 2 < tokens.size() && tokens[open].text == "{" &&
             tokens[open + 1].text.size() == 1 && tokens[open + 2].text == "}";
    };
    if (wraps_one(i) || wraps_one(i - 2)) continue;
    if (type == Type::Number && (before == Type::Number || before == Type::Subscript)) spelling += ' ';
    if (type == Type::Subscript) spelling += '_';
    spelling += type == Type::Word && text.size() > 2 ? lower(text) : text;
    before = type;
  }
  return spelling;
}

bool is_function_name(Text name) {
  return is_among(
      name,
      "sin cos tan cot sec csc arcsin arccos arctan arccot sinh cosh tanh ln log lg exp gcd lcm max "
      "min abs floor ceil");
}

}  // namespace fest::math
