#pragma once

#include <vector>

#include "backends/reference/kernels.h"

namespace skerry::reference {

// A position that a query sees.
struct Seen {
  int64_t slot;          // where it lies in either cache, in elements
  double product, bias;  // scale * q . k, and what ALiBi takes from the score
  double weight;         // its share of the softmax
};

// A copy of a head, mixed in groups of this width as portable/cache.h says.
std::vector<float> mixed(const float* head, int64_t size, int32_t width);

// Widens the head that lies at a slot. It stays mixed.
void read_cache(const Operand& cache, Memory& memory, int64_t slot, std::span<float> head);

// Where a token's own key and value lie for one of the cache's heads, or -1 for padding.
int64_t own_slot(const AttentionStep& step, Memory& memory, int64_t token, int64_t kv_head);

// Empty for padding.
std::vector<Seen> seen_by(const AttentionStep& step, Memory& memory, int64_t token, int64_t head);

// The slots of the keys of those blocks that end at or before a token.
std::vector<int64_t> whole_blocks(const BlockScoresStep& step, Memory& memory, int64_t token);

// One head of q, k, v or the output.
inline float* head_of(const Operand& x, Memory& memory, int64_t token, int64_t head) {
  return memory.at(x) + token * x.strides[0] + head * x.shape[2];
}

}  // namespace skerry::reference
