#include "equality/regions.h"

#include "equality/scalars.h"

namespace fest::math {
namespace {

using Stretches = std::vector<Stretch>;

Expr endless(int sign) { return {Kind::Infinity, {}, {}, sign}; }

// Sorts and joins them. False if an end is not a number.
bool tidy(Stretches& stretches, Means& means) {
  struct Placed {
    double low, high;
    Stretch stretch;
  };
  std::vector<Placed> placed;
  for (const Stretch& stretch : stretches) {
    const auto low = position_of(stretch.low, means), high = position_of(stretch.high, means);
    if (!low || !high) return false;
    if (*low < *high || (*low == *high && stretch.has_low && stretch.has_high))
      placed.push_back({*low, *high, stretch});
  }
  std::stable_sort(placed.begin(), placed.end(), [](const Placed& a, const Placed& b) {
    return a.low < b.low || (a.low == b.low && a.stretch.has_low > b.stretch.has_low);
  });
  stretches.clear();
  double reach = 0;
  for (const auto& [low, high, next] : placed) {
    if (stretches.empty() || low > reach || (low == reach && !stretches.back().has_high && !next.has_low)) {
      stretches.push_back(next);
    } else if (high > reach || (high == reach && next.has_high)) {
      stretches.back().high = next.high;
      stretches.back().has_high = next.has_high;
    } else {
      continue;
    }
    reach = high;
  }
  return true;
}

// Of tidy stretches.
Stretches complement(const Stretches& stretches) {
  Stretches gaps{{endless(-1), endless(1), false, false}};
  for (const auto& [low, high, has_low, has_high] : stretches) {
    gaps.back().high = low;
    gaps.back().has_high = !has_low && low.kind != Kind::Infinity;
    gaps.push_back({high, endless(1), !has_high && high.kind != Kind::Infinity, false});
  }
  return gaps;
}

std::optional<Stretches> without(Stretches whole, Stretches part, Means& means) {
  if (!tidy(whole, means) || !tidy(part, means)) return {};
  Stretches outside = complement(whole);
  outside.insert(outside.end(), part.begin(), part.end());
  tidy(outside, means);
  return complement(outside);
}

std::optional<Region> solved_relation(const Expr& x, Means& means) {
  if (x.text == "e" || (x.text == "=" && !is_scalar(without_unit(x.args[1])))) {
    auto region = is_name(x.args[0]) ? region_of(x.args[1], means) : std::nullopt;
    if (region && x.text == "e") region->variable = shape_of(x.args[0]);
    return region;
  }
  std::string signs = x.text;
  Exprs sides;
  for (const Expr& side : x.args) sides.push_back(without_unit(side));
  if (signs.size() > 2 || !std::all_of(sides.begin(), sides.end(), is_scalar)) return {};
  if (signs.find_first_not_of(">g") == kNone) {
    std::reverse(sides.begin(), sides.end());
    std::reverse(signs.begin(), signs.end());
    for (char& sign : signs) sign = sign == '>' ? '<' : 'l';
  }
  const auto is_variable = [](const Expr& side) {
    return side.kind == Kind::Symbol || side.kind == Kind::Call;
  };
  if (signs.size() == 2) {
    if (signs.find_first_not_of("<l") != kNone || !is_variable(sides[1])) return {};
    return Region{{{sides[0], sides[2], signs[0] == 'l', signs[1] == 'l'}}, shape_of(sides[1])};
  }
  const bool is_first = is_variable(sides[0]) && sides[1].text != "x";
  const Expr &variable = sides[!is_first], &end = sides[is_first];
  const bool is_solved =
      is_constant(end) || (variable.text == "x" && signs != "=" && !has(end, Kind::Symbol, "x"));
  if (!is_variable(variable) || !is_solved || signs == "~") return {};
  const Stretch below{endless(-1), end, false, signs == "l"}, above{end, endless(1), signs == "l", false};
  if (signs == "=") return Region{{{end, end, true, true}}, shape_of(variable)};
  return Region{signs == "!" ? Stretches{below, above} : Stretches{is_first ? below : above},
                shape_of(variable)};
}

// Conditions with "or" are joined. With a comma or "and" they all hold, unless nothing could then satisfy
// them.
std::optional<Region> joined(const Expr& x, Means& means) {
  Region all;
  std::optional<Stretches> common;
  if (x.kind == Kind::List && x.text == ",") common = complement({});
  for (const Expr& arg : x.args) {
    auto part = region_of(arg, means);
    if (!part || (!all.variable.empty() && !part->variable.empty() && all.variable != part->variable))
      return {};
    if (!part->variable.empty()) all.variable = part->variable;
    all.stretches.insert(all.stretches.end(), part->stretches.begin(), part->stretches.end());
    if (!common) continue;
    const bool can_meet = arg.kind == Kind::Relation && tidy(part->stretches, means);
    common = can_meet ? without(*common, complement(part->stretches), means) : std::nullopt;
  }
  if (common && tidy(*common, means) && !common->empty()) all.stretches = *common;
  if (x.kind == Kind::Union) all.variable.clear();  // a set's own variable may have any name
  return all;
}

std::optional<Region> as_written(const Expr& x, Means& means) {
  if (x.kind == Kind::Relation) return solved_relation(x, means);
  if (x.kind == Kind::Union || x.kind == Kind::List) return joined(x, means);
  if (x.kind == Kind::Without) {
    const auto whole = region_of(x.args[0], means), part = region_of(x.args[1], means);
    const auto rest = whole && part ? without(whole->stretches, part->stretches, means) : std::nullopt;
    return rest ? std::optional(Region{*rest}) : std::nullopt;
  }
  for (const Expr& arg : x.args)
    if (!is_scalar(without_unit(arg))) return {};
  Region region;
  if (x.kind == Kind::Set) {
    for (const Expr& point : x.args)
      region.stretches.push_back({without_unit(point), without_unit(point), true, true});
    return region;
  }
  if (x.kind != Kind::Bracketed || x.args.size() != 2) return {};
  const Expr &low = without_unit(x.args[0]), &high = without_unit(x.args[1]);
  const auto from = position_of(low, means), to = position_of(high, means);
  if (from && to && *from >= *to) return {};  // a pair
  region.stretches.push_back({low, high, x.text[0] == '[', x.text[1] == ']'});
  return region;
}

}  // namespace

std::optional<Region> region_of(const Expr& x, Means& means) {
  means.spend(200 + 200 * x.args.size() * x.args.size());
  std::optional<Region> region = as_written(x, means);
  if (!region) return {};
  for (Stretch& stretch : region->stretches) {
    stretch.has_low &= stretch.low.kind != Kind::Infinity;
    stretch.has_high &= stretch.high.kind != Kind::Infinity;
  }
  tidy(region->stretches, means);
  return region;
}

}  // namespace fest::math
