#include "latex/chart.h"

#include <algorithm>

namespace fest {
namespace {

constexpr int kMaxRuleDepth = 700;

// With one child these say nothing that the child does not.
bool is_transparent(Form form) {
  return form == Form::Relation || form == Form::Union || form == Form::Sum || form == Form::Product ||
         form == Form::Juxtaposition || form == Form::Postfix || form == Form::Power;
}

class Chart {
 public:
  Chart(const std::vector<Lexeme>& lexemes, Budget& budget)
      : lexemes_(lexemes), budget_(budget), memos_(grammar_.rules * lexemes.size()) {
    budget.spend(memos_.size());
    for (auto* readings : {&found_, &remembered_}) readings->reserve(64);
    trails_.reserve(128);
    trails_.emplace_back();
  }

  std::optional<Syntax> parse() {
    match(grammar_.start, 0);
    if (found_.empty()) return {};
    std::vector<Syntax> roots;
    unfold(found_[0].trail, roots);
    return std::move(roots[0]);
  }

 private:
  using Index = uint32_t;
  // The nodes of a reading, shared between readings. With no form, `left` and then `right`; with one, a node
  // over the trail `left`. Trail 0 is empty.
  struct Trail {
    Form form = Form::None;
    Index left = 0, right = 0, begin = 0, end = 0;
  };
  struct Reading {
    Index end, trail;
  };
  struct Memo {
    Index first = 0, count = 0;
    bool known = false;
  };

  Index add_trail(Trail trail) {
    trails_.push_back(trail);
    return static_cast<Index>(trails_.size() - 1);
  }

  Index join(Index left, Index right) {
    return left && right ? add_trail({Form::None, left, right}) : left + right;
  }

  // Drops the readings from `fresh` on that end where one from `begin` on already does.
  void keep_preferred(size_t begin, size_t fresh) {
    if (begin == fresh) return;
    budget_.spend((fresh - begin) * (found_.size() - fresh) / 4);
    const Reading *older = found_.data() + begin, *older_end = found_.data() + fresh;
    size_t kept = fresh;
    for (size_t i = fresh; i < found_.size(); ++i)
      if (std::none_of(older, older_end, [&](const Reading& other) { return other.end == found_[i].end; }))
        found_[kept++] = found_[i];
    found_.resize(kept);
  }

  // Appends to `found_` the pattern's readings from `position`, the preferred one first.
  void match(size_t index, Index position) {
    const Pattern& pattern = grammar_.patterns[index];
    const TokenSet next = bit(lexemes_[position].token);
    if (!(pattern.first & next)) {
      if (pattern.can_be_empty && (pattern.follow & next)) found_.push_back({position, 0});
      return;
    }
    budget_.spend(2);
    if (pattern.op == Pattern::Op::OneOf) {
      const Index end = position + 1;
      if (end == lexemes_.size() || (pattern.follow & bit(lexemes_[end].token))) found_.push_back({end, 0});
    } else if (pattern.op == Pattern::Op::Sequence) {
      match_sequence(pattern, position);
    } else if (pattern.op == Pattern::Op::Choice) {
      const size_t begin = found_.size();
      match(pattern.left, position);
      const size_t fresh = found_.size();
      match(pattern.right, position);
      keep_preferred(begin, fresh);
    } else {
      match_rule(pattern, position);
    }
  }

  void match_sequence(const Pattern& pattern, Index position) {
    const size_t heads = found_.size();
    match(pattern.left, position);
    const size_t wholes = found_.size();
    for (size_t head = heads; head < wholes; ++head) {
      const size_t fresh = found_.size();
      match(pattern.right, found_[head].end);
      keep_preferred(wholes, fresh);
      budget_.spend(1 + found_.size() - fresh);
      for (size_t i = fresh; i < found_.size(); ++i)
        found_[i].trail = join(found_[head].trail, found_[i].trail);
    }
    found_.erase(found_.begin() + static_cast<std::ptrdiff_t>(heads),
                 found_.begin() + static_cast<std::ptrdiff_t>(wholes));
  }

  void match_rule(const Pattern& rule, Index position) {
    Memo& memo = memos_[position * grammar_.rules + rule.right];
    if (memo.known) {
      budget_.spend(memo.count);
      for (Index i = 0; i < memo.count; ++i) found_.push_back(remembered_[memo.first + i]);
      return;
    }
    const Nested nested(depth_, kMaxRuleDepth);
    const size_t begin = found_.size();
    match(rule.left, position);
    memo = {static_cast<Index>(remembered_.size()), static_cast<Index>(found_.size() - begin), true};
    budget_.spend(2 * memo.count);
    for (size_t i = begin; i < found_.size(); ++i) {
      Reading& reading = found_[i];
      const bool one_child = trails_[reading.trail].form != Form::None;
      if (rule.form != Form::None && !(one_child && is_transparent(rule.form)))
        reading.trail = add_trail({rule.form, reading.trail, 0, position, reading.end});
      remembered_.push_back(reading);
    }
  }

  void unfold(Index index, std::vector<Syntax>& siblings) const {
    if (index == 0) return;
    const Trail& trail = trails_[index];
    if (trail.form == Form::None) {
      unfold(trail.left, siblings);
      unfold(trail.right, siblings);
    } else {
      siblings.push_back({trail.form, trail.begin, trail.end, {}});
      unfold(trail.left, siblings.back().children);
    }
  }

  const Grammar& grammar_ = answer_grammar();
  const std::vector<Lexeme>& lexemes_;
  Budget& budget_;
  std::vector<Memo> memos_;
  std::vector<Reading> found_, remembered_;
  std::vector<Trail> trails_;
  int depth_ = 0;
};

}  // namespace

std::optional<Syntax> parse_tokens(const std::vector<Lexeme>& lexemes, Budget& budget) {
  return Chart(lexemes, budget).parse();
}

}  // namespace fest
