// Grammars that sampling obeys. Both classes are thread-safe.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "text/grammar/token_trie.h"

namespace skerry {

// Rules for one vocabulary. It keeps the masks that it has made, for all the requests that share it.
class Grammar {
 public:
  struct Position {
    grammar::State state = grammar::Automaton::kStart;
    std::shared_ptr<const TokenMask> allowed;  // null once nothing can follow
  };

  Grammar(grammar::Rules rules, std::shared_ptr<const grammar::TokenTrie> trie);

  Position start();
  // It is an Error if the token is not allowed, or if the grammar passes a limit.
  Position after(const Position& position, Token token);

  size_t bytes();

 private:
  Position at(grammar::State state);

  std::shared_ptr<const grammar::TokenTrie> trie_;
  std::mutex mutex_;
  grammar::Automaton automaton_;
  std::unordered_map<grammar::State, std::shared_ptr<const TokenMask>> masks_;
  size_t mask_bytes_ = 0;
};

// Makes grammars, and gives the same one again while it is among the latest.
class GrammarCache {
 public:
  explicit GrammarCache(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  // `key` must stand for all that `build` depends on.
  std::shared_ptr<Grammar> get(const std::string& key, const std::function<grammar::Id(grammar::Rules&)>& build);

  // Of whichever is not empty: a JSON Schema, or GBNF. Null if both are.
  std::shared_ptr<Grammar> get(std::string_view json_schema, std::string_view gbnf);

  // Arranges the vocabulary, which the first grammar would otherwise wait for.
  const std::shared_ptr<const grammar::TokenTrie>& trie();

 private:
  std::shared_ptr<Grammar> find(const std::string& key);

  Tokenizer tokenizer_;
  std::once_flag trie_made_;
  std::shared_ptr<const grammar::TokenTrie> trie_;
  std::mutex mutex_;
  std::list<std::pair<std::string, std::shared_ptr<Grammar>>> latest_;
};

}  // namespace skerry
