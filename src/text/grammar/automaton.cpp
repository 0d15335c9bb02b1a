#include "text/grammar/automaton.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.h"

namespace skerry::grammar {
namespace {

using Expressions = std::vector<Expression>;

// An expression holds once `needed` of its `parts` hold. Gives those that come to hold, in linear time.
template <class Parts, class Needed>
std::vector<bool> settle(const Expressions& all, Parts parts, Needed needed) {
  std::vector<std::vector<Id>> users(all.size());
  std::vector<int64_t> missing(all.size());
  std::vector<Id> ready;
  for (Id id = 0; id < std::ssize(all); ++id) {
    for (const Id part : parts(all[id])) users[part].push_back(id);
    missing[id] = needed(all[id]);
    if (missing[id] == 0) ready.push_back(id);
  }
  std::vector<bool> holds(all.size());
  while (!ready.empty()) {
    const Id id = ready.back();
    ready.pop_back();
    holds[id] = true;
    for (const Id user : users[id]) {
      if (--missing[user] == 0) ready.push_back(user);
    }
  }
  return holds;
}

// The expressions that match some text: any, or else the empty one.
std::vector<bool> matching(const Expressions& all, bool any_text) {
  const auto parts = [](const Expression& e) -> const std::vector<Id>& { return e.parts; };
  return settle(all, parts, [&](const Expression& e) -> int64_t {
    if (e.kind == Expression::byte) return any_text ? 0 : 1;
    if (e.kind == Expression::repeat) return std::min(e.least, 1);
    return e.kind == Expression::choice ? 1 : std::ssize(e.parts);
  });
}

bool has_left_recursion(const Expressions& all) {
  const std::vector<bool> may_be_empty = matching(all, false);
  const auto first_parts = [&](const Expression& e) {
    auto end =
        std::ranges::find_if(e.parts, [&](Id part) { return e.kind == Expression::sequence && !may_be_empty[part]; });
    return std::vector<Id>(e.parts.begin(), end == e.parts.end() ? end : end + 1);
  };
  const std::vector<bool> ends =
      settle(all, first_parts, [&](const Expression& e) { return std::ssize(first_parts(e)); });
  return std::find(ends.begin(), ends.end(), false) != ends.end();
}

}  // namespace

template <class Numbers>
size_t Automaton::Hash::operator()(const Numbers& numbers) const {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int32_t)});
}

Automaton::Automaton(Rules rules, int horizon)
    : rules_(std::move(rules)),
      horizon_(horizon),
      productive_(matching(rules_.expressions(), true)),
      frames_(1),
      visits_(1) {
  require(!has_left_recursion(rules_.expressions()), "the grammar has a rule that can begin with itself");
  require(productive_[rules_.root], "no text can satisfy the grammar or schema");
  for (const Expression& each : rules_.expressions()) bytes_ += sizeof each + each.parts.size() * sizeof(Id);
  classify_bytes();
  state_of({});
  state_of({push(rules_.root, 0, kBottom)});
}

void Automaton::classify_bytes() {
  std::unordered_set<ByteSet> seen;
  for (const Expression& expression : rules_.expressions()) {
    if (expression.kind != Expression::byte || !seen.insert(expression.bytes).second) continue;
    std::array<int, 512> renamed{};
    classes_ = 0;
    for (int byte = 0; byte < 256; ++byte) {
      int& name = renamed[class_of_[byte] * 2 + (expression.bytes[byte] ? 1 : 0)];
      if (name == 0) name = static_cast<int>(++classes_);
      class_of_[byte] = name - 1;
    }
  }
}

void Automaton::spend(size_t work, size_t bytes) {
  require((work_ += static_cast<int64_t>(work)) <= kMaxWork,
          "the grammar is too ambiguous: one token is past the limit of {} steps", kMaxWork);
  require((bytes_ += bytes) <= kMaxBytes, "the grammar's states are past the limit of {} MiB", kMaxBytes >> 20);
}

Automaton::Stack Automaton::push(Id expression, int32_t step, Stack below) {
  constexpr size_t kFrameBytes = 80;
  const auto [place, is_new] = stack_of_.try_emplace({expression, step, below}, static_cast<Stack>(frames_.size()));
  const Stack stack = place->second;
  if (is_new) {
    frames_.push_back({expression, step, below, stack});
    visits_.push_back(0);
    const Expression& top = rules_.expressions()[expression];
    int32_t rounded = step;
    if (top.kind == Expression::repeat && top.least - step > horizon_) rounded = 0;
    if (top.kind == Expression::repeat && step > top.least && top.most - step > horizon_) rounded = top.least;
    const Stack alike_below = frames_[below].alike;
    const Stack alike = rounded == step && alike_below == below ? stack : push(expression, rounded, alike_below);
    frames_[stack].alike = alike;
  }
  spend(4, is_new ? kFrameBytes : 0);
  return stack;
}

State Automaton::alike(State state) {
  std::vector<Stack> stacks = *states_[state].stacks;
  for (Stack& stack : stacks) stack = frames_[stack].alike;
  return state_of(std::move(stacks));
}

State Automaton::add_move(State state, uint8_t byte) {
  spend(1 + states_[state].waiting.size() / 8, 0);
  std::vector<Stack> stacks;
  for (const Waiting& waiting : states_[state].waiting) {
    if (rules_.expressions()[waiting.byte].bytes[byte]) stacks.push_back(waiting.then);
  }
  const State target = state_of(std::move(stacks));
  return moves_[state * classes_ + class_of_[byte]] = target;
}

State Automaton::state_of(std::vector<Stack> stacks) {
  std::ranges::sort(stacks);
  stacks.erase(std::unique(stacks.begin(), stacks.end()), stacks.end());
  if (const auto known = state_of_.find(stacks); known != state_of_.end()) return known->second;
  Set set = expand(stacks);
  spend(classes_ / 4, 128 + (classes_ + stacks.size()) * sizeof(State) + set.waiting.size() * sizeof(Waiting));
  states_.push_back(std::move(set));
  moves_.resize(states_.size() * classes_, -1);
  const auto place = state_of_.emplace(std::move(stacks), static_cast<State>(states_.size() - 1)).first;
  states_.back().stacks = &place->first;
  return place->second;
}

// Opens each stack's top until it is a byte. The last part of a sequence takes its frame's place, so that a rule that
// ends in itself comes back to the same state.
Automaton::Set Automaton::expand(std::vector<Stack> pending) {
  Set set;
  ++visit_;
  const auto enter = [&](Id part, Stack then) {
    if (productive_[part]) pending.push_back(push(part, 0, then));
  };
  while (!pending.empty()) {
    const Stack stack = pending.back();
    pending.pop_back();
    if (std::exchange(visits_[stack], visit_) == visit_) continue;
    if (stack == kBottom) {
      set.accepts = true;
      continue;
    }
    const auto [id, step, below, alike] = frames_[stack];
    const Expression& top = rules_.expressions()[id];
    if (top.kind == Expression::byte) {
      set.waiting.push_back({id, below});
    } else if (top.kind == Expression::choice) {
      for (const Id part : top.parts) enter(part, below);
    } else if (top.kind == Expression::repeat) {
      const int32_t counted = top.most == kUnlimited && step == top.least ? step : step + 1;
      if (step >= top.least) pending.push_back(below);
      enter(top.parts[0], counted == top.most ? below : push(id, counted, below));
    } else if (top.parts.empty()) {
      pending.push_back(below);
    } else {
      enter(top.parts[step], step + 1 == std::ssize(top.parts) ? below : push(id, step + 1, below));
    }
  }
  return set;
}

}  // namespace skerry::grammar
