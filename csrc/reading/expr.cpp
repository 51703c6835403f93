#include "reading/expr.h"

#include "reading/vocabulary.h"

namespace fest::math {
namespace {

void collect_operands(const Expr& x, Kind kind, std::vector<std::string>& shapes) {
  for (const Expr& arg : x.args) {
    if (arg.kind == kind)
      collect_operands(arg, kind, shapes);
    else if (!is_number(arg, kind == Kind::Sum ? 0 : 1))
      shapes.push_back(shape_of(arg));
  }
}

}  // namespace

Expr negated(Expr scalar) {
  if (scalar.kind > Kind::Infinity) return times(number(-1), std::move(scalar));
  scalar.number = -scalar.number;
  return scalar;
}

bool is_name(const Expr& x) {
  if (x.kind == Kind::Symbol || x.kind == Kind::Call || x.kind == Kind::Words) return true;
  if (x.kind == Kind::Constant) return x.text != "pi";
  if (x.kind == Kind::Power) return is_number(x.args[1], -1) && is_name(x.args[0]);
  const bool is_made_of_parts = x.kind == Kind::Product || x.kind == Kind::Ratio ||
                                x.kind == Kind::Bracketed || x.kind == Kind::Function;
  return is_made_of_parts && std::all_of(x.args.begin(), x.args.end(), is_name);
}

bool binds_a_variable(const Expr& x) {
  return x.kind == Kind::Function && is_among(x.text, "sum prod int lim");
}

void collect_symbols(const Expr& x, std::set<std::string>& names) {
  if (x.kind == Kind::Symbol) names.insert(x.text);
  const bool is_local = binds_a_variable(x) && !names.count(x.args[1].text);
  for (const Expr& arg : x.args) collect_symbols(arg, names);
  if (is_local) names.erase(x.args[1].text);
}

Expr substituted(const Expr& x, Text name, const Expr& value) {
  if ((x.kind == Kind::Symbol || x.kind == Kind::Constant) && x.text == name) return value;
  const bool is_bound = binds_a_variable(x) && x.args[1].text == name;
  Expr result{x.kind, x.text, {}, x.number, x.digits, x.place};
  for (const Expr& arg : x.args)
    result.args.push_back(is_bound && result.args.size() < 2 ? arg : substituted(arg, name, value));
  return result;
}

std::string shape_of(const Expr& x) {
  std::vector<std::string> parts;
  if (x.kind == Kind::Sum || x.kind == Kind::Product) {
    collect_operands(x, x.kind, parts);
    if (parts.size() == 1) return parts[0];
    std::sort(parts.begin(), parts.end());
  } else {
    for (const Expr& arg : x.args) parts.push_back(shape_of(arg));
  }
  std::string shape = static_cast<char>('A' + static_cast<int>(x.kind)) + x.text + x.number.text() + "(";
  for (const std::string& part : parts) shape += part;
  return shape + ")";
}

std::string as_json(const Expr& scalar) {
  constexpr const char* kHeads[] = {"number", "infinity", "constant", "symbol", "add", "multiply", "power"};
  const bool is_leaf = scalar.kind <= Kind::Symbol;
  std::string json =
      "[\"" + (scalar.kind <= Kind::Power ? kHeads[static_cast<int>(scalar.kind)] : scalar.text);
  if (is_leaf) {
    json += "\",\"";
    for (const char c : scalar.kind <= Kind::Infinity ? scalar.number.text() : scalar.text)
      json += is_letter(c) || is_digit(c) || is_one_of(c, "-/") ? c : '_';
  }
  json += "\"";
  for (const Expr& arg : scalar.args) json += "," + as_json(arg);
  return json + "]";
}

}  // namespace fest::math
