// How a DeltaNetStep's tokens and channels lie, for back ends.
#pragma once

#include <vector>

#include "graph/step.h"

namespace skerry {

struct DeltaSizes {
  explicit DeltaSizes(const DeltaNetStep& step);

  // The channels at which a head's q, k and v start.
  int64_t q(int64_t head) const { return head % key_heads * n; }
  int64_t k(int64_t head) const { return key_heads * n + q(head); }
  int64_t v(int64_t head) const { return 2 * key_heads * n + head * size; }

  int64_t tokens, channels, taps, heads, size, n, key_heads;
};

// The tokens that one sequence has in the batch.
struct DeltaRun {
  int64_t first_token, tokens, position;
  int64_t from, to;  // slots
};

// Replaces `runs`, leaving out padding. A sequence or a slot that is out of range is an Error.
void find_delta_runs(const DeltaNetStep& step, const int32_t* positions, const int32_t* sequences, const int32_t* slots,
                     std::vector<DeltaRun>& runs);

// Where x is for the run's token at this index, which may be below 0. Null before position 0.
const float* delta_input(const DeltaNetStep& step, const DeltaRun& run, int64_t index, const float* x,
                         const float* history);

// Gives the run's second slot the latest x.
void store_delta_history(const DeltaNetStep& step, const DeltaRun& run, const float* x, float* history);

}  // namespace skerry
