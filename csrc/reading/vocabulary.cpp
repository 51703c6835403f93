#include "reading/vocabulary.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

namespace fest::math {
namespace {

// The symbol comes first. Names are in the singular.
// clang-format off
constexpr Text kMeasures[] = {
    "m meter metre 米 м", "cm centimeter centimetre 厘米 см", "mm millimeter millimetre 毫米 мм",
    "km kilometer kilometre 千米 公里 км", "dm decimeter decimetre 分米", "nm nanometer nanometre 纳米",
    "um micron micrometer micrometre 微米", "angstrom AA Å", "inch inches in", "ft foot feet", "yd yard", "mi mile",
    "g gram gramme 克 г", "kg kilogram kilo 千克 公斤 кг", "mg milligram 毫克 мг", "lb pound lbs £", "oz ounce",
    "ton tonne 吨", "L l liter litre 升 л", "mL ml milliliter millilitre 毫升 мл", "gal gallon", "acre",
    "ha hectare 公顷", "s sec second 秒", "ms millisecond", "min minute 分钟", "h hr hour 小时 时", "day 天 日",
    "week 周", "month", "yr year 年 岁", "degree deg 度", "rad radian", "arcsec arcsecond",
    "celsius C centigrade", "fahrenheit F", "K kelvin", "N newton", "J joule 焦", "kJ kilojoule", "erg",
    "cal calorie", "kcal kilocalorie", "eV electronvolt", "keV", "MeV", "GeV", "W watt 瓦", "kW kilowatt",
    "V volt", "A amp ampere", "ohm Omega", "T tesla", "Hz hertz", "kHz", "MHz", "Pa pascal 帕", "kPa", "atm",
    "mol mole", "M molar", "amu", "mph", "percent pct percentage", "dollar usd", "cent", "euro €",
    "yuan 元 ¥ rmb", "rupee ₹", "ruble rouble руб",
};
// clang-format on

std::vector<Text> words_of(Text text) {
  std::vector<Text> words;
  for (size_t i = 0, end; i < text.size(); i = end + 1) {
    end = std::min(text.find(' ', i), text.size());
    if (end > i) words.push_back(slice(text, i, end));
  }
  return words;
}

std::string singular(Text word) {
  std::string stem = lower(word);
  if (stem.size() > 2 && stem.back() == 's') stem.pop_back();
  return stem;
}

struct Unit {
  std::map<Text, int> powers;   // of its measures
  std::set<std::string> nouns;  // the stems of its other words
};

Unit unit_from(Text text) {
  Unit unit;
  int sign = 1, next_power = 1, last_power = 0;
  Text last;
  const auto add = [&](Text measure, int power) {
    if ((unit.powers[measure] += power) == 0) unit.powers.erase(measure);
  };
  for (const Text word : words_of(text)) {
    const Text measure = measure_of(word);
    if (is_among(word, "/ per 每")) {
      sign = -1;
    } else if (is_among(word, "square sq 平方 cubic 立方")) {
      next_power = is_among(word, "cubic 立方") ? 3 : 2;
    } else if (word[0] == '^' || is_among(word, "squared cubed")) {
      const int size = word == "squared" ? 2 : word == "cubed" ? 3 : word.back() - '0';
      if (!last.empty()) add(last, last_power * ((at(word, 1) == '-' ? -size : size) - 1));
    } else if (measure == "mph") {
      add("mi", 1);
      add("h", -1);
    } else if (!measure.empty()) {
      add(last = measure, last_power = sign * next_power);
      next_power = 1;
    } else if (!is_among(singular(word), "unit of the a an total each 个")) {
      std::string stem =
          word.size() > 2 || is_among(word, "AM PM") ? singular(word) : std::string(word);  // mV is not MV
      while (stem.size() > 2 && is_one_of(stem.back(), "eiys")) stem.pop_back();
      unit.nouns.insert(stem);
    }
  }
  if (unit.powers.count("celsius") || unit.powers.count("fahrenheit")) unit.powers.erase("degree");
  return unit;
}

}  // namespace

bool is_among(Text word, Text words) {
  for (size_t i = word.empty() ? kNone : words.find(word); i != kNone; i = words.find(word, i + 1)) {
    const size_t end = i + word.size();
    if ((i == 0 || words[i - 1] == ' ') && (end == words.size() || words[end] == ' '))
      return !contains(word, " ");
  }
  return false;
}

Text measure_of(Text word) {
  static const auto symbols = [] {
    std::unordered_map<Text, Text> by_name;
    for (const Text names : kMeasures)
      for (const Text name : words_of(names)) by_name[name] = names.substr(0, names.find(' '));
    return by_name;
  }();
  auto found = symbols.find(word);
  if (found == symbols.end() && word.size() > 2) found = symbols.find(lower(word));
  if (found == symbols.end() && word.size() > 2) found = symbols.find(singular(word));
  return found == symbols.end() ? Text() : found->second;
}

int64_t multiplier_of(Text word) {
  constexpr std::pair<Text, int64_t> kMultipliers[] = {{"dozen", 12},
                                                       {"hundred", 100},
                                                       {"thousand", 1000},
                                                       {"lakh", 100'000},
                                                       {"million", 1'000'000},
                                                       {"crore", 10'000'000},
                                                       {"billion", 1'000'000'000},
                                                       {"trillion", 1'000'000'000'000}};
  for (const auto& [name, factor] : kMultipliers)
    if (singular(word) == name) return factor;
  return 0;
}

std::optional<int> number_named(Text word) {
  static const auto names = words_of(
      "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
      "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety");
  const auto place = static_cast<int>(std::find(names.begin(), names.end(), lower(word)) - names.begin());
  if (place == static_cast<int>(names.size())) return {};
  return place <= 20 ? place : 10 * (place - 18);
}

bool changes_the_value(Text word) {
  const std::string stem = singular(word);
  const bool is_a_fraction = stem.size() > 4 && stem.substr(stem.size() - 2) == "th" &&
                             !is_among(stem, "month length width depth tooth teeth cloth booth growth");
  for (const Text part : {"illion", "illon", "illiard", "以", "多", "余", "半", "至", "万", "亿", "不"})
    if (contains(stem, part)) return true;
  return is_a_fraction || number_named(stem) || multiplier_of(stem) ||
         is_among(stem,
                  "half halve third mil mln bil grand divided multiplied doubled tripled halved twice "
                  "squared cubed factorial root radical power plu minu negative below above under over least "
                  "most les fewer not no but wrong incorrect false maybe perhap possibly if unles otherwise "
                  "mod modulo repeating recurring bce bc");
}

bool reads_as_a_word(Text letters) {
  if (letters.size() < 3) return is_among(lower(letters), "no on of or is to up");
  const std::string word = lower(letters);
  std::string sorted = word;
  std::sort(sorted.begin(), sorted.end());
  if (contains("abcdefghijklmnopqrstuvwxyz", sorted)) return false;
  return word.find_first_of("eiou") != kNone ||
         (contains(word, "a") && (sorted != word || word.back() == 's'));
}

bool units_agree(Text a, Text b) {
  const Unit x = unit_from(a), y = unit_from(b);
  const auto is_temperature = [](const Unit& unit) {
    return unit.powers.count("celsius") || unit.powers.count("fahrenheit");
  };
  if (!x.powers.empty() && !y.powers.empty())
    return x.powers == y.powers || (is_temperature(x) && y.powers.count("degree")) ||
           (is_temperature(y) && x.powers.count("degree"));
  for (const Unit* side : {&x, &y})
    if (side->powers.empty() && side->nouns.empty()) return true;  // "units" names none
  return std::any_of(x.nouns.begin(), x.nouns.end(), [&](auto& noun) { return y.nouns.count(noun); });
}

}  // namespace fest::math
