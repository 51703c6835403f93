#include "equality/equal.h"

#include <cmath>

#include "equality/regions.h"
#include "equality/scalars.h"
#include "reading/vocabulary.h"

namespace fest::math {
namespace {

bool is_equation(const Expr& x) {
  return x.kind == Kind::Relation && x.text.find_first_not_of("=~") == kNone;
}
bool is_named(const Expr& x) { return is_equation(x) && is_name(x.args[0]); }
bool is_inequality(const Expr& x) { return x.kind == Kind::Relation && !is_equation(x); }

bool is_plainly_a_region(const Expr& x) {
  if (x.kind == Kind::List) return std::any_of(x.args.begin(), x.args.end(), is_plainly_a_region);
  return is_inequality(x) || x.kind == Kind::Union || x.kind == Kind::Without;
}

// 4:30 is no multiple of 2:15.
bool may_be_a_time(const Expr& ratio) {
  const auto hour = ratio.args[0].number.small_integer(), minute = ratio.args[1].number.small_integer();
  return ratio.args.size() == 2 && ratio.args[0].kind == Kind::Number && ratio.args[1].kind == Kind::Number &&
         hour && minute && *hour <= 24 && *minute < 60 && *minute % 5 == 0 && *minute != 5;
}

// x is also x_1, and any name in words may be the gold's. But y is not x, nor is a_3 a_4.
bool names_agree(const Expr& a, const Expr& b) {
  if (a.kind == Kind::Words && b.kind == Kind::Words) return a.text.substr(0, 3) == b.text.substr(0, 3);
  const auto is_plain = [](const Expr& x) { return x.kind == Kind::Symbol || x.kind == Kind::Call; };
  if (!is_plain(a) || !is_plain(b)) return a.kind != b.kind || shape_of(a) == shape_of(b);
  if (a.kind != b.kind && (a.text == "y" || b.text == "y")) return true;
  const size_t x = a.text.find('_'), y = b.text.find('_');
  if (x != kNone && y != kNone && a.text[0] != 'x') return a.text == b.text;  // roots come in any order
  return lower(a.text.substr(0, x)) == lower(b.text.substr(0, y));
}

// A row or a column as its entries; x = 1, y = 2 in the order of the names, if they have one.
Exprs entries_of(const Expr& x) {
  if (x.kind == Kind::Matrix && x.args.size() == 1) return x.args[0].args;
  Exprs entries = x.args;
  if (x.kind == Kind::Matrix) {
    for (Expr& row : entries)
      if (row.args.size() == 1) row = Expr(std::move(row.args[0]));
    return entries;
  }
  std::string letters;
  for (const Expr& entry : entries)
    letters += is_named(entry) && entry.args[0].text.size() == 1 ? entry.args[0].text : "?";
  std::sort(letters.begin(), letters.end());
  if (!entries.empty() && contains("abcdefghijklmnopqrstuvwxyz", letters))
    std::sort(entries.begin(), entries.end(),
              [](auto& a, auto& b) { return a.args[0].text < b.args[0].text; });
  return entries;
}

class Comparison {
 public:
  Comparison(const Asked& asked, Means& means) : asked_(asked), means_(means) {}

  bool equal(const Expr& gold, const Expr& given) {
    means_.spend(100);
    if (is_plainly_a_region(gold) || is_plainly_a_region(given)) {
      const auto a = region_of(gold, means_), b = region_of(given, means_);
      if (a && b) return regions_equal(*a, *b);
      if (a || (b && !is_inequality(gold))) return false;
    }
    if (is_inequality(gold) && is_inequality(given)) return inequalities_equal(gold, given);
    // "1/2 or 0.5" is one answer twice.
    if (given.kind == Kind::List && given.text == "or" && !has_parts(result_of(gold)))
      return std::all_of(given.args.begin(), given.args.end(), [&](auto& each) { return equal(gold, each); });
    if (is_equation(gold) || is_equation(given)) return equations_equal(gold, given);
    if (gold.kind == Kind::Quantity || given.kind == Kind::Quantity) return quantities_equal(gold, given);
    if (gold.kind == Kind::Ratio || given.kind == Kind::Ratio) return ratios_equal(gold, given);
    if (is_scalar(gold) && is_scalar(given)) return scalars_equal(gold, given, means_);
    if (gold.kind == Kind::Words || given.kind == Kind::Words)
      return gold.kind == given.kind && gold.text == given.text;
    if (gold.kind == Kind::Set && gold.args.size() == 1 && is_scalar(given))
      return equal(gold.args[0], given);
    if (given.kind == Kind::Set && given.args.size() == 1 && !has_parts(gold))
      return equal(gold, given.args[0]);
    if (has_parts(gold) && has_parts(given)) return collections_equal(gold, given);
    return gold.kind == given.kind && gold.text == given.text &&
           (gold.kind == Kind::Union ? in_any_order(gold.args, given.args) : in_order(gold.args, given.args));
  }

 private:
  static bool has_parts(const Expr& x) { return x.kind >= Kind::Bracketed && x.kind <= Kind::Matrix; }

  bool in_order(const Exprs& gold, const Exprs& given) {
    return std::equal(gold.begin(), gold.end(), given.begin(), given.end(),
                      [&](auto& a, auto& b) { return equal(a, b); });
  }

  template <typename Item, typename Test>
  static bool pair_off(const std::vector<Item>& gold, const std::vector<Item>& given, Test test) {
    if (gold.size() != given.size()) return false;
    std::vector<bool> taken(given.size());
    for (const Item& item : gold) {
      size_t k = 0;
      while (k < given.size() && (taken[k] || !test(item, given[k]))) ++k;
      if (k == given.size()) return false;
      taken[k] = true;
    }
    return true;
  }

  bool in_any_order(const Exprs& gold, const Exprs& given) {
    return pair_off(gold, given, [&](auto& a, auto& b) { return equal(a, b); });
  }

  // Each pair is compared once: twice would be exponential in the depth of nested sets.
  bool as_sets(const Exprs& gold, const Exprs& given) {
    std::vector<bool> found(given.size());
    for (const Expr& element : gold) {
      bool is_matched = false;
      for (size_t k = 0; k < given.size(); ++k)
        if (equal(element, given[k])) found[k] = is_matched = true;
      if (!is_matched) return false;
    }
    return std::find(found.begin(), found.end(), false) == found.end();
  }

  bool collections_equal(const Expr& gold, const Expr& given) {
    const auto is_ordered = [](const Expr& x) { return x.kind == Kind::Bracketed || x.kind == Kind::Matrix; };
    if (gold.kind == Kind::Set || given.kind == Kind::Set) {
      if (gold.kind == Kind::Set) return !is_ordered(given) && as_sets(gold.args, given.args);
      if (is_ordered(gold)) return given.args.size() == 1 && equal(gold, given.args[0]);
      return asked_.order ? in_order(gold.args, given.args) : as_sets(gold.args, given.args);
    }
    if (gold.kind == Kind::List && given.kind == Kind::List) {
      const bool is_sequence = asked_.order || (gold.text == ";" && !has_parts(gold.args[0]));
      const bool are_named = is_named(gold.args[0]) && is_named(given.args[0]);
      if (is_sequence && !are_named) return in_order(gold.args, entries_of(given));
      return in_any_order(gold.args, given.args);
    }
    if (gold.kind == Kind::Matrix && given.kind == Kind::Matrix) return in_order(gold.args, given.args);
    // Two entries in brackets may be an interval, whose brackets matter.
    if (gold.kind == Kind::Bracketed && gold.args.size() == 2 && gold.text != "()" &&
        given.kind != Kind::Bracketed)
      return gold.text == "[]" && !region_of(gold, means_) && in_order(gold.args, entries_of(given));
    if (gold.kind == given.kind && gold.args.size() == 2 && gold.text != given.text) {
      const auto a = region_of(gold, means_), b = region_of(given, means_);
      if (a || b) return a && b && regions_equal(*a, *b);
    }
    if (given.kind == Kind::Bracketed && given.text != "()" && given.text != "[]" && gold.text != given.text)
      return false;
    return in_order(entries_of(gold), entries_of(given));
  }

  bool regions_equal(const Region& gold, const Region& given) {
    if (!gold.variable.empty() && !given.variable.empty() && gold.variable != given.variable) return false;
    return pair_off(gold.stretches, given.stretches, [&](const Stretch& a, const Stretch& b) {
      return a.has_low == b.has_low && a.has_high == b.has_high && equal(a.low, b.low) &&
             equal(a.high, b.high);
    });
  }

  static std::optional<Expr> difference(const Expr& relation, size_t link) {
    const Expr &left = without_unit(relation.args[link]), &right = without_unit(relation.args[link + 1]);
    if (!is_scalar(left) || !is_scalar(right)) return {};
    return is_one_of(relation.text[link], ">g") ? minus(right, left) : minus(left, right);
  }

  bool inequalities_equal(const Expr& gold, const Expr& given) {
    if (gold.text == given.text && in_order(gold.args, given.args)) return true;
    std::vector<size_t> gold_links, given_links;
    for (size_t i = 0; i < gold.text.size(); ++i) gold_links.push_back(i);
    for (size_t i = 0; i < given.text.size(); ++i) given_links.push_back(i);
    const auto facing_left = [](char sign) { return sign == '>' ? '<' : sign == 'g' ? 'l' : sign; };
    return pair_off(gold_links, given_links, [&](size_t i, size_t k) {
      const auto a = difference(gold, i), b = difference(given, k);
      const char sign = facing_left(gold.text[i]);
      if (!a || !b || sign != facing_left(given.text[k])) return false;
      const int factor = proportion(*a, *b, means_);
      return is_one_of(sign, "<l") ? factor > 0 : factor != 0;
    });
  }

  // Not 10 and 11, nor 1.5 and 2: those would be two guesses.
  bool approximates(const Expr& a, const Expr& b) {
    const auto x = position_of(without_unit(a), means_), y = position_of(without_unit(b), means_);
    return x && y && std::abs(*x - *y) <= 0.02 * std::abs(*x) && (*x != std::floor(*x) || std::abs(*x) > 1e4);
  }

  // A value and its approximation, as in 1/3 \approx 0.33, are both the answer.
  Exprs results(const Expr& x) {
    if (!is_equation(x)) return {x};
    Exprs values{result_of(x)};
    const Expr& before = x.args[x.args.size() - 2];
    if (x.text.back() == '~' && is_constant(without_unit(before))) {
      if (!approximates(before, x.args.back())) values.clear();
      values.push_back(before);
    }
    return values;
  }

  bool any_results_equal(const Expr& gold, const Expr& given) {
    for (const Expr& a : results(gold))
      for (const Expr& b : results(given))
        if (equal(a, b)) return true;
    return false;
  }

  bool equations_equal(const Expr& gold, const Expr& given) {
    if (!is_equation(gold)) {
      const bool is_unsolved = is_number(given.args.back(), 0) && !is_named(given) &&
                               given.args.size() == 2 && has(given.args[0], Kind::Symbol);
      return !is_unsolved && any_results_equal(gold, given);
    }
    const bool is_working = !has(gold, Kind::Symbol) && !has(gold, Kind::Call) && !is_named(gold);
    if (is_working || !is_equation(given))
      return (is_working || is_named(gold)) && any_results_equal(gold, given);
    if (is_named(gold) && is_named(given) && names_agree(gold.args[0], given.args[0])) {
      // f(z) = z is f(x) = x.
      const Expr &f = gold.args[0], &g = given.args[0];
      const bool are_functions =
          f.kind == Kind::Call && g.kind == Kind::Call && f.args.size() == 1 && g.args.size() == 1;
      if (are_functions && f.args[0].kind == Kind::Symbol && g.args[0].kind == Kind::Symbol)
        return any_results_equal(gold, substituted(given, g.args[0].text, f.args[0]));
      if (are_functions && !equal(f.args[0], g.args[0])) return false;
      if (any_results_equal(gold, given)) return true;
    }
    // Only a solved equation meets a gold that is solved: 2x = 10 is not x = 5.
    if (is_named(gold) && !has(result_of(gold), Kind::Symbol) && gold.args[0].kind == Kind::Symbol)
      return shape_of(gold.args[0]) == shape_of(given.args.back()) && equal(result_of(gold), given.args[0]);
    if (gold.args.size() != 2 || given.args.size() != 2) return in_order(gold.args, given.args);
    const auto a = difference(gold, 0), b = difference(given, 0);
    return a && b ? same_zeros(*a, *b, means_) : in_order(gold.args, given.args);
  }

  bool quantities_equal(const Expr& gold, const Expr& given) {
    const Expr &a = without_unit(gold), &b = without_unit(given);
    if (gold.kind == given.kind && units_agree(gold.text, given.text)) return equal(a, b);
    const auto is_in = [](const Expr& x, Text unit) {
      return x.kind == Kind::Quantity && is_scalar(x.args[0]) && measure_of(strip(x.text)) == unit;
    };
    const auto in_radians = [](const Expr& degrees) {
      return times(degrees, over({Kind::Constant, "pi"}, number(180)));
    };
    if (is_in(gold, "degree") && has(b, Kind::Constant, "pi") && equal(in_radians(a), b)) return true;
    if (is_in(given, "degree") && has(a, Kind::Constant, "pi") && equal(a, in_radians(b))) return true;
    if (gold.kind == given.kind || contains(gold.text, "mod:")) return false;
    if (is_in(gold, "percent") && is_scalar(b) && equal(a, hundredfold(b))) return true;
    if (is_in(given, "percent") && is_constant(a)) {
      // One response must not pass for two golds, so 200% is not 2, and 0.5% is 0.5 only if asked for.
      const double size = std::abs(position_of(a, means_).value_or(1));
      if (size != std::floor(size) && equal(hundredfold(a), b)) return true;
      if (size < 1 && size > 0 && !asked_.percentage) return false;
    }
    return equal(a, b);
  }

  static Expr hundredfold(Expr x) {
    if (x.kind != Kind::Number || x.number.rough_digits() > 100) return times(std::move(x), number(100));
    x.number = x.number * 100;
    x.place += 2;
    return x;
  }

  bool ratios_equal(const Expr& gold, const Expr& given) {
    if (gold.kind == given.kind) {
      if (gold.args.size() != given.args.size()) return false;
      if (in_order(gold.args, given.args)) return true;
      if ((may_be_a_time(gold) && may_be_a_time(given)) || is_number(gold.args[0], 0) ||
          is_number(given.args[0], 0))
        return false;
      for (size_t i = 1; i < gold.args.size(); ++i)
        if (!equal(over(gold.args[i], gold.args[0]), over(given.args[i], given.args[0]))) return false;
      return true;
    }
    const Expr& ratio = gold.kind == Kind::Ratio ? gold : given;
    if (ratio.args.size() != 2) return false;
    const Expr quotient = over(ratio.args[0], ratio.args[1]);
    return gold.kind == Kind::Ratio ? equal(quotient, given) : equal(gold, quotient);
  }

  const Asked asked_;
  Means& means_;
};

}  // namespace

const Expr& result_of(const Expr& x) {
  if (!is_equation(x)) return x;
  const bool is_backwards = x.args.back().kind == Kind::Symbol && is_constant(without_unit(x.args[0]));
  return is_backwards ? x.args[0] : x.args.back();
}

bool equal(const Expr& gold, const Expr& given, const Asked& asked, Means& means) {
  return Comparison(asked, means).equal(gold, given);
}

}  // namespace fest::math
