// Experts over many tokens run through the tiled matmul. A pair is a token and one of its choices. Pairs are sorted
// into slots, so that each block of the operand has a single expert.
#pragma once

#include "backends/cuda/lowering.h"

namespace skerry::cuda {

// All null for a plain matmul. Each table has -1 where there is none.
struct Grouping {
  int32_t* pair_slots;
  int32_t* slot_pairs;
  int32_t* block_experts;  // the unused blocks come last
  int32_t blocks;          // the most that any choices can need
};

// Adds the launch that makes it. That also clears the rows of `results`, [pairs, rows], whose choice is no expert.
Grouping lower_grouping(const ExpertsStep& step, int block_tokens, float* results, Lowering& lowering);

// Adds the launch that sums each token's results by their shares.
void lower_mixing(const ExpertsStep& step, const float* results, Lowering& lowering);

}  // namespace skerry::cuda
