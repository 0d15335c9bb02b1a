// Experts over many tokens run through the tiled matmul. A pair is a token and one of its choices. Pairs are sorted
// into slots, so that each block of the operand has a single expert.
#pragma once

#include "backends/cuda/lowering.h"

namespace skerry::cuda {

// All null for a plain matmul. The first two have -1 where there is none.
struct Grouping {
  int32_t* pair_slots;
  int32_t* slot_pairs;
  int32_t* block_experts;
  int32_t* used_blocks;
  int32_t blocks;  // the most that any choices can need
};

Grouping claim_grouping(const ExpertsStep& step, int block_tokens, Lowering& lowering);

// Whether the launch that groups these experts also does the routing just before them. Either may be null.
bool grouping_routes(const RouteStep* route, const ExpertsStep* experts);

// Adds the launch that fills it.
void lower_grouping(const ExpertsStep& step, const Grouping& grouping, int block_tokens, Lowering& lowering);

// Adds the launch that sums each token's results by their shares.
void lower_mixing(const ExpertsStep& step, const float* results, Lowering& lowering);

}  // namespace skerry::cuda
