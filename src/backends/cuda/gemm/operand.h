#pragma once

#include "backends/cuda/experts/grouping.h"
#include "backends/cuda/kernels/activations.cuh"

namespace skerry::cuda {

// A matmul's activations as f16, in the very bytes that the tiled kernel wants in shared memory: for each block of
// tokens, Atoms::by_columns (kernels/mma.cuh), with columns in the order of packed_layout.h.
struct GemmOperand {
  unsigned char* halves;
  float* token_factors;  // undo each token's scaling, and apply its norm
  int32_t block_tokens, spans;

  constexpr size_t span_bytes() const { return static_cast<size_t>(block_tokens) * kSpanColumns * 2; }
  constexpr unsigned char* block(int index) const { return halves + index * span_bytes() * spans; }
};

// Adds the launch that makes it. With a grouping, each row of the input goes to the slots of `copies` adjacent pairs.
GemmOperand lower_operand(const MatmulInput& input, int block_tokens, Lowering& lowering, const Grouping& grouping = {},
                          int copies = 1);

}  // namespace skerry::cuda
