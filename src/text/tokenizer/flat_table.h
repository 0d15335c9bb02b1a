#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace skerry::tokenization {

// A hash table of fixed capacity in one array. A vocabulary is built on the way to the first token, where a node for
// each entry would cost more than everything else. A Slot has `bool empty() const`.
template <class Slot>
class FlatTable {
 public:
  explicit FlatTable(size_t capacity = 0)
      : slots_(std::bit_ceil(capacity + capacity / 2 + 2)), shift_(std::countl_zero(uint64_t{slots_.size()}) + 1) {}

  // The slot that `matches`, or else the empty one where it belongs.
  template <class Matches>
  const Slot& locate(uint64_t hash, Matches matches) const {
    size_t index = home(hash);
    while (!slots_[index].empty() && !matches(slots_[index])) index = (index + 1) & (slots_.size() - 1);
    return slots_[index];
  }

  // Replaces the slot that `matches`, if there is one.
  template <class Matches>
  void put(uint64_t hash, Matches matches, Slot slot) {
    slots_[&locate(hash, matches) - slots_.data()] = std::move(slot);
  }

  void prefetch(uint64_t hash) const { __builtin_prefetch(&slots_[home(hash)]); }

 private:
  size_t home(uint64_t hash) const { return hash * 0x9E3779B97F4A7C15 >> shift_; }

  std::vector<Slot> slots_;
  int shift_;
};

}  // namespace skerry::tokenization
