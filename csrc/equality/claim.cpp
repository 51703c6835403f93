#include "equality/claim.h"

#include <cmath>

#include "equality/copying.h"
#include "equality/equal.h"
#include "equality/scalars.h"
#include "finding/prose.h"
#include "reading/parser.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

// "AC" for any spelling of the options A and C; empty for other text.
std::string options_in(Text spelling) {
  std::string letters;
  for (const char c : spelling) {
    if (c >= 'A' && c <= 'J')
      letters += c;
    else if (!is_one_of(c, ",()"))
      return {};
  }
  std::sort(letters.begin(), letters.end());
  return letters;
}

class Examiner {
 public:
  Examiner(const Claim& claim, Means& means)
      : claim_(claim),
        means_(means),
        gold_(parse(claim.gold)),
        spelling_(spelling_of(claim.gold)),
        problem_(plain_words(claim.problem)) {
    asked_.order =
        says(problem_, {"in order from", "in that order", "in this order", "increasing order",
                        "decreasing order", "ascending order", "descending order", "least to greatest",
                        "greatest to least", "smallest to largest", "largest to smallest", "依次"}) ||
        (contains(claim.problem, " in order") &&
         !says(problem_, {"in order to", "in order for", "in order that"}));
    asked_.percentage = says(problem_, {"percent", "percentage"}) || contains(claim.problem, "%");
  }

  bool run() {
    const auto& offers = claim_.offers;
    const size_t parts = gold_ && (gold_->kind == Kind::List || gold_->kind == Kind::Set ||
                                   gold_->kind == Kind::Bracketed || gold_->kind == Kind::Union)
                             ? gold_->args.size()
                             : 1;
    if (offers.empty()) return false;
    if (are_all_the_gold(offers)) return true;
    if (offers.size() == 1 && gold_ && gold_->kind == Kind::Words && is_gold(claim_.phrase)) return true;
    if (parts < 2) return false;
    std::vector<std::string> different;
    for (const std::string& offer : offers)
      if (!std::count(different.begin(), different.end(), offer)) different.push_back(offer);
    if (offers.size() > 1 && is_gold(listed(offers))) return true;
    if (different.size() > 1 && different.size() < offers.size() && is_gold(listed(different))) return true;
    return claim_.boxes.size() > different.size() && claim_.boxes.size() <= parts &&
           is_gold(listed(claim_.boxes));
  }

 private:
  static std::string listed(const std::vector<std::string>& parts) {
    std::string list;
    for (const std::string& part : parts) list += (list.empty() ? "" : " , ") + part;
    return list;
  }

  // "1/3, or 0.33" is one answer, and its rounding.
  bool are_all_the_gold(const std::vector<std::string>& offers) {
    bool is_met = false;
    for (size_t i = 0; i < offers.size(); ++i) {
      if (i > 0 && offers[i] == offers[i - 1]) continue;
      const bool is_right = is_gold(offers[i]);
      if (!is_right && !(offers.size() == 2 && is_a_rounding(offers[i], offers[1 - i]))) return false;
      is_met |= is_right;
    }
    return is_met;
  }

  bool is_a_rounding(Text rounded, Text other) {
    const auto a = parse(rounded), b = parse(other);
    if (!a || !b) return false;
    const bool is_a_decimal = without_unit(*a).digits > 0,
               is_other_exact = without_unit(*b).kind != Kind::Number;
    return ((is_a_decimal && is_other_exact) ||
            (a->kind == Kind::Quantity && b->kind != Kind::Quantity && !is_a_decimal) ||
            without_unit(*a).kind != Kind::Number) &&
           (equal(*a, *b, asked_, means_) || equal(*b, *a, asked_, means_));
  }

  bool is_gold(Text answer) {
    means_.spend(100 * (answer.size() + claim_.gold.size()) / 16);
    if (spelling_.empty() ? strip(answer) == strip(claim_.gold) : spelling_of(answer) == spelling_)
      return true;
    if (!gold_) return false;
    if (gold_->kind == Kind::List && !asked_.order && !options_in(spelling_).empty())
      if (options_in(spelling_of(answer)) == options_in(spelling_)) return true;
    const std::optional<Expr> given = parse(answer);
    if (given && matches(*gold_, *given)) return true;
    // Each side may be read the other way, where the other side shows that to be meant.
    if (const auto reading = reading_beside(*gold_, answer, true))
      if (const auto reread = parse(answer, *reading); reread && matches(*gold_, *reread)) return true;
    if (const auto reading = given ? reading_beside(*given, claim_.gold, false) : std::nullopt)
      if (const auto reread = parse(claim_.gold, *reading); reread && matches(*reread, *given)) return true;
    return false;
  }

  bool matches(const Expr& gold, const Expr& given) {
    const auto has_only = [](const Expr& x, Text one, Text other) {
      return has(x, Kind::Symbol, one) && !has(x, Kind::Symbol, other);
    };
    // A constant of integration may be c or C, and the count of half turns k or n.
    for (const auto& [ours, theirs] : {std::pair("c", "C"), {"C", "c"}, {"k", "n"}, {"n", "k"}})
      if (has_only(gold, ours, theirs) && has_only(given, theirs, ours) &&
          (lower(ours) == "c" ? has(gold, Kind::Sum) : has(gold, Kind::Constant, "pi")))
        return matches(gold, substituted(given, theirs, {Kind::Symbol, ours}));
    return equal(gold, given, asked_, means_) && !is_copied(given, gold, claim_.problem, means_);
  }

  std::optional<Reading> reading_beside(const Expr& other, Text text, bool is_response) const {
    Reading reading;
    reading.commas_separate = other.kind == Kind::List && contains(text, ",");
    reading.e_is_euler = has(other, Kind::Constant, "e") && (contains(text, "e-") || contains(text, "e+"));
    const Tokens tokens = tokens_of(text);
    if (tokens.size() > 2 && tokens.end()[-2].type == Type::Letter && !has(result_of(other), Kind::Symbol))
      reading.letters_are_units =
          (is_response && (has(other, Kind::Quantity) || names_the_unit(tokens.end()[-2].text))) ||
          (other.kind == Kind::Quantity && strip(other.text) == tokens.end()[-2].text);
    const bool differs = reading.commas_separate || reading.e_is_euler || reading.letters_are_units;
    return differs ? std::optional(reading) : std::nullopt;
  }

  // In a problem that speaks of metres and has no variable m, "5 m" is a length.
  bool names_the_unit(const std::string& letter) const {
    const Text unit = measure_of(letter);
    if (unit.empty() || contains(claim_.problem, "$" + letter) ||
        contains(claim_.problem, "(" + letter + "\\)"))
      return false;
    for (size_t i = 1, end; (end = problem_.find(' ', i)) != kNone; i = end + 1)
      if (end - i > 3 && measure_of(slice(problem_, i, end)) == unit) return true;
    return false;
  }

  const Claim& claim_;
  Means& means_;
  const std::optional<Expr> gold_;
  const std::string spelling_, problem_;
  Asked asked_;
};

}  // namespace

bool holds(const Claim& claim, Means& means) { return Examiner(claim, means).run(); }

}  // namespace fest::math
