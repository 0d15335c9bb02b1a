#include "text/grammar/token_trie.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "base/math.h"

namespace skerry::grammar {
namespace {

constexpr size_t kLongestPlain = 24, kMaxPlainStates = 2048;

void set_bit(TokenMask& mask, Token token) { mask[token / 32] |= 1u << token % 32; }

// A place in plain text, which is UTF-8 without control characters or what may close a string or open a marker.
struct Place {
  uint8_t missing = 0;             // bytes of the character
  uint8_t low = ' ', high = 0xF4;  // of the next one

  auto operator<=>(const Place&) const = default;

  std::optional<Place> after(uint8_t byte) const {
    if (byte < low || byte > high) return std::nullopt;
    if (missing > 0) return missing == 1 ? Place() : Place{static_cast<uint8_t>(missing - 1), 0x80, 0xBF};
    if (byte == '"' || byte == '\\' || byte == '<' || byte == '[' || (byte >= 0x7F && byte < 0xC2)) return std::nullopt;
    if (byte < 0x80) return Place();
    return Place{static_cast<uint8_t>(byte < 0xE0   ? 1
                                      : byte < 0xF0 ? 2
                                                    : 3),
                 static_cast<uint8_t>(byte == 0xE0   ? 0xA0
                                      : byte == 0xF0 ? 0x90
                                                     : 0x80),
                 static_cast<uint8_t>(byte == 0xED   ? 0x9F
                                      : byte == 0xF4 ? 0x8F
                                                     : 0xBF)};
  }
};

bool is_plain(std::string_view bytes) {
  std::optional<Place> place = Place();
  for (const uint8_t byte : bytes) place = place ? place->after(byte) : std::nullopt;
  return place && bytes.size() <= kLongestPlain;
}

uint64_t prefix_of(std::string_view bytes) {
  uint64_t prefix = 0;
  for (size_t i = 0; i < std::min(bytes.size(), sizeof prefix); ++i)
    prefix |= uint64_t{static_cast<uint8_t>(bytes[i])} << (56 - 8 * i);
  return prefix;
}

// A breadth-first search for plain text that the automaton refuses. It gives up where there are very many states.
bool takes_all_plain_text(Automaton& automaton, State start) {
  using Pair = std::pair<State, Place>;
  std::vector<Pair> level{{start, {}}};
  std::set<Pair> seen{level[0]};
  for (size_t length = 0; length < kLongestPlain; ++length) {
    for (const auto& [state, place] : std::exchange(level, {})) {
      Pair last{Automaton::kDead, {}};
      for (int byte = place.low; byte <= place.high; ++byte) {
        const std::optional<Place> next_place = place.after(byte);
        if (!next_place) continue;
        const Pair next{automaton.next(state, byte), *next_place};
        if (next.first == Automaton::kDead || seen.size() > kMaxPlainStates) return false;
        if (next != std::exchange(last, next) && seen.insert(next).second) level.push_back(next);
      }
    }
  }
  return true;
}

}  // namespace

TokenTrie::TokenTrie(const Tokenizer& tokenizer) : tokenizer_(tokenizer), plain_mask_(divide_up(tokenizer.size(), 32)) {
  std::vector<Entry> plain, others;
  plain.reserve(tokenizer.size());
  std::deque<std::string> controls;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const std::string bytes = bytes_of(token);
    if (bytes.empty()) continue;
    const std::string_view kept = tokenizer.is_control(token) ? controls.emplace_back(bytes) : tokenizer.bytes(token);
    (is_plain(bytes) ? plain : others).push_back({prefix_of(bytes), kept, token});
  }
  for (const Entry& entry : plain) set_bit(plain_mask_, entry.token);
  plain_ = tree_of(std::move(plain));
  others_ = tree_of(std::move(others));
}

// Empty for a token that no rule can take.
std::string TokenTrie::bytes_of(Token token) const {
  const std::string_view bytes = tokenizer_.bytes(token);
  if (tokenizer_.is_end_of_generation(token) || bytes.find(static_cast<char>(kControlByte)) != bytes.npos) return {};
  return std::string(tokenizer_.is_control(token) ? 1 : 0, static_cast<char>(kControlByte)).append(bytes);
}

TokenTrie::Tree TokenTrie::tree_of(std::vector<Entry> entries) {
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
    return a.prefix != b.prefix ? a.prefix < b.prefix : a.bytes < b.bytes;
  });
  Tree tree;
  std::vector<size_t> path;
  const auto close_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) tree.nodes[path.back()].end = tree.nodes.size();
  };
  std::string_view previous;
  for (const auto& [prefix, bytes, token] : entries) {
    close_to(std::min<size_t>(std::ranges::mismatch(bytes, previous).in1 - bytes.begin(), bytes.size() - 1));
    for (uint32_t depth = path.size(); depth < bytes.size(); ++depth) {
      path.push_back(tree.nodes.size());
      tree.nodes.push_back({0, -1, depth, static_cast<uint8_t>(bytes[depth])});
    }
    tree.nodes.back().token = token;
    tree.depth = std::max(tree.depth, bytes.size());
    previous = bytes;
  }
  close_to(0);
  return tree;
}

void TokenTrie::walk(const Tree& tree, Automaton& automaton, State state, TokenMask& mask) {
  std::vector<State> states(tree.depth + 1, state);
  for (size_t i = 0; i < tree.nodes.size();) {
    const Node& node = tree.nodes[i];
    const State next = states[node.depth + 1] = automaton.next(states[node.depth], node.byte);
    if (next != Automaton::kDead && node.token >= 0) set_bit(mask, node.token);
    i = next == Automaton::kDead ? node.end : i + 1;
  }
}

TokenMask TokenTrie::allowed(Automaton& automaton, State state) const {
  automaton.renew_work();
  const bool all_plain = takes_all_plain_text(automaton, state);
  TokenMask mask = all_plain ? plain_mask_ : TokenMask(plain_mask_.size());
  if (!all_plain) walk(plain_, automaton, state, mask);
  walk(others_, automaton, state, mask);
  if (automaton.accepts(state)) {
    for (const Token token : tokenizer_.end_of_generation_tokens()) set_bit(mask, token);
  }
  return mask;
}

State TokenTrie::after(Automaton& automaton, State state, Token token) const {
  automaton.renew_work();
  const std::string bytes = token < tokenizer_.size() ? bytes_of(token) : "";
  for (const uint8_t byte : bytes) state = automaton.next(state, byte);
  return bytes.empty() ? Automaton::kDead : state;
}

}  // namespace skerry::grammar
