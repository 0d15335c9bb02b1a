#pragma once

#include <vector>

#include "backends/reference/kernels.h"

namespace skerry::reference {

// A position that a query sees: where it lies in either cache, in elements, and its share of the softmax.
struct Seen {
  int64_t slot;
  double weight;
};

// Where a token's own key and value lie for one of the cache's heads, or -1 for padding.
int64_t own_slot(const AttentionStep& step, Memory& memory, int64_t token, int64_t kv_head);

// Empty for padding.
std::vector<Seen> seen_by(const AttentionStep& step, Memory& memory, int64_t token, int64_t head);

// One head of q, k, v or the output.
inline float* head_of(const Operand& x, Memory& memory, int64_t token, int64_t head) {
  return memory.at(x) + token * x.strides[0] + head * x.shape[2];
}

}  // namespace skerry::reference
