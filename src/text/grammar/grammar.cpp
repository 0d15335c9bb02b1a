#include "text/grammar/grammar.h"

#include <algorithm>

#include "base/error.h"
#include "text/grammar/notations.h"
#include "text/grammar/schema.h"

namespace skerry {
namespace {

constexpr size_t kMaxMaskBytes = size_t{32} << 20, kMaxCachedBytes = size_t{128} << 20, kMaxCachedGrammars = 64;
constexpr size_t kMaxSourceBytes = size_t{4} << 20;

}  // namespace

Grammar::Grammar(grammar::Rules rules, std::shared_ptr<const grammar::TokenTrie> trie)
    : trie_(std::move(trie)), automaton_(std::move(rules), trie_->longest()) {
  require(start().allowed != nullptr, "the grammar matches only the empty text");
}

Grammar::Position Grammar::start() {
  const std::lock_guard lock(mutex_);
  return at(grammar::Automaton::kStart);
}

Grammar::Position Grammar::after(const Position& position, Token token) {
  const std::lock_guard lock(mutex_);
  const grammar::State state = trie_->after(automaton_, position.state, token);
  require(state != grammar::Automaton::kDead, "no token is left that the grammar allows");
  return at(state);
}

Grammar::Position Grammar::at(grammar::State state) {
  if (!automaton_.continues(state)) return {state};
  const grammar::State alike = automaton_.alike(state);
  if (const auto known = masks_.find(alike); known != masks_.end()) return {state, known->second};
  if (mask_bytes_ > kMaxMaskBytes) {
    masks_.clear();
    mask_bytes_ = 0;
  }
  const auto mask = std::make_shared<const TokenMask>(trie_->allowed(automaton_, alike));
  mask_bytes_ += mask->size() * sizeof(uint32_t);
  return {state, masks_[alike] = mask};
}

size_t Grammar::bytes() {
  const std::lock_guard lock(mutex_);
  return automaton_.bytes() + mask_bytes_;
}

const std::shared_ptr<const grammar::TokenTrie>& GrammarCache::trie() {
  std::call_once(trie_made_, [&] { trie_ = std::make_shared<grammar::TokenTrie>(tokenizer_); });
  return trie_;
}

std::shared_ptr<Grammar> GrammarCache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  size_t bytes = 0, count = 0;
  // Grammars grow as they are used, so they are weighed afresh.
  const auto past_limit = [&](const auto& entry) {
    return (bytes += entry.first.size() + entry.second->bytes()) > kMaxCachedBytes || ++count > kMaxCachedGrammars;
  };
  latest_.erase(std::ranges::find_if(latest_, past_limit), latest_.end());
  const auto known = std::ranges::find_if(latest_, [&](const auto& entry) { return entry.first == key; });
  if (known == latest_.end()) return nullptr;
  latest_.splice(latest_.begin(), latest_, known);
  return known->second;
}

std::shared_ptr<Grammar> GrammarCache::get(const std::string& key,
                                           const std::function<grammar::Id(grammar::Rules&)>& build) {
  require(key.size() <= kMaxSourceBytes, "the grammar or schema is past the limit of {} MiB", kMaxSourceBytes >> 20);
  if (std::shared_ptr<Grammar> known = find(key)) return known;
  grammar::Rules rules;
  rules.root = build(rules);
  auto made = std::make_shared<Grammar>(std::move(rules), trie());
  if (std::shared_ptr<Grammar> made_meanwhile = find(key)) return made_meanwhile;
  const std::lock_guard lock(mutex_);
  return latest_.emplace_front(key, std::move(made)).second;
}

std::shared_ptr<Grammar> GrammarCache::get(std::string_view json_schema, std::string_view gbnf) {
  require(json_schema.empty() || gbnf.empty(), "give a schema or a grammar, not both");
  if (json_schema.empty() && gbnf.empty()) return nullptr;
  return get(
      std::string(gbnf.empty() ? "schema " : "gbnf ").append(json_schema).append(gbnf), [&](grammar::Rules& rules) {
        return gbnf.empty() ? grammar::add_schema(rules, Json::parse(json_schema)) : grammar::add_gbnf(rules, gbnf);
      });
}

}  // namespace skerry
