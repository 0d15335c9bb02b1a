#pragma once

#include "text/grammar/automaton.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry {

using TokenMask = std::vector<uint32_t>;  // a bit for each token, the lowest first

}  // namespace skerry

namespace skerry::grammar {

// A vocabulary, arranged for finding the tokens that an automaton takes.
//
// Most tokens are plain: short, and made only of what any string may hold. Where the automaton takes all plain text
// they are allowed at a stroke, and only the few others are tried.
class TokenTrie {
 public:
  explicit TokenTrie(const Tokenizer& tokenizer);

  // The tokens that end an answer are among them where the state accepts.
  TokenMask allowed(Automaton& automaton, State state) const;

  State after(Automaton& automaton, State state, Token token) const;

  int longest() const { return static_cast<int>(std::max(plain_.depth, others_.depth)); }  // in bytes

 private:
  // In depth-first order. Where two tokens have the same bytes, each has a node.
  struct Node {
    uint32_t end;  // of its descendants
    Token token;   // or -1
    uint32_t depth : 24, byte : 8;
  };
  struct Tree {
    std::vector<Node> nodes;
    size_t depth = 0;
  };
  struct Entry {
    uint64_t prefix;  // the first bytes as a number, which settles nearly every comparison
    std::string_view bytes;
    Token token;
  };

  std::string bytes_of(Token token) const;
  static Tree tree_of(std::vector<Entry> entries);
  static void walk(const Tree& tree, Automaton& automaton, State state, TokenMask& mask);

  Tokenizer tokenizer_;
  Tree plain_, others_;
  TokenMask plain_mask_;
};

}  // namespace skerry::grammar
