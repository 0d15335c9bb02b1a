// Byte-pair encoding, shared by the byte-level and SentencePiece tokenizers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer/flat_table.h"
#include "text/tokenizer/vocabulary.h"

namespace skerry::tokenization {

// What two neighbours would become. The lowest rank merges first.
struct Merge {
  uint32_t rank = 0;
  Token token = kNoToken;
};

class MergeTable {
 public:
  // Each merge is two spellings with a space between them.
  MergeTable(std::span<const std::string> merges, const Vocabulary& vocabulary);

  Merge find(Token left, Token right) const {
    const uint64_t pair = pair_of(left, right);
    return table_.locate(pair, [pair](const Slot& slot) { return slot.pair == pair; }).merge;
  }

 private:
  struct Slot {
    bool empty() const { return merge.token == kNoToken; }

    uint64_t pair = 0;
    Merge merge;
  };

  static uint64_t pair_of(Token left, Token right) {
    return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
  }

  FlatTable<Slot> table_;
};

// A stretch of a word, and the token for it, if there is one.
struct Symbol {
  Token token;
  uint32_t begin;
  uint32_t end;
};

// Merges one word after another, reusing its memory.
class WordMerger {
 public:
  void add(Symbol symbol) {
    const auto index = static_cast<int32_t>(nodes_.size());
    nodes_.push_back({.symbol = symbol, .previous = index - 1, .next = index + 1});
  }

  // Applies the best of find_merge(left, right), leftmost first, until none is left, and calls emit(symbol) for what
  // remains. Then the next word may be added.
  template <class FindMerge, class Emit>
  void finish(FindMerge find_merge, Emit emit) {
    const auto count = static_cast<int32_t>(nodes_.size());
    const auto offer = [&](int32_t left) {
      Node& node = nodes_[left];
      node.merge = node.next < count ? find_merge(node.symbol, nodes_[node.next].symbol) : Merge{};
      if (node.merge.token == kNoToken) return;
      queue_.push_back(uint64_t{node.merge.rank} << 32 | static_cast<uint32_t>(left));
      std::ranges::push_heap(queue_, std::greater{});
    };
    for (int32_t index = 0; index < count; ++index) offer(index);

    while (!queue_.empty()) {
      std::ranges::pop_heap(queue_, std::greater{});
      const auto rank = static_cast<uint32_t>(queue_.back() >> 32);
      const auto left = static_cast<int32_t>(queue_.back());
      queue_.pop_back();
      Node& node = nodes_[left];
      if (node.merge.token == kNoToken || node.merge.rank != rank) continue;  // a neighbour merged first

      Node& right = nodes_[node.next];
      right.merge = {};
      node.symbol = {node.merge.token, node.symbol.begin, right.symbol.end};
      node.next = right.next;
      if (node.next < count) nodes_[node.next].previous = left;
      if (node.previous >= 0) offer(node.previous);
      offer(left);
    }
    for (int32_t index = 0; index < count; index = nodes_[index].next) emit(nodes_[index].symbol);
    nodes_.clear();
  }

 private:
  struct Node {
    Symbol symbol;
    int32_t previous;
    int32_t next;
    Merge merge;  // with the next
  };

  std::vector<Node> nodes_;
  std::vector<uint64_t> queue_;  // a heap of ranks, each with the index of its left node
};

}  // namespace skerry::tokenization
