// A thread for each block of each token. It reads the block's key once for every few heads.
#include "backends/cuda/attention/problem.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int kThreads = 128, kHeadsTogether = 4;

struct BlockScores {
  Attention a;  // only its queries, keys and batch
  int block, blocks, token_thread_blocks;
};

SKERRY_DEVICE float score_of(const Attention& a, int token, int position) {
  const unsigned char* group = a.group_of(0, a.page_of(a.sequences[token], position), 0, position);
  const float* queries = a.inputs[Attention::kQueries].data + static_cast<size_t>(token) * a.heads * a.size;
  float score = 0;
  for (int first = 0; first < a.heads; first += kHeadsTogether) {
    float products[kHeadsTogether] = {};
#pragma unroll 4
    for (int chunk = 0; chunk < a.size / 8; ++chunk) {
      const int offset = Atoms::by_rows(kAtomColumns).offset(position % kGroupPositions, chunk);
      const uint4 key = *reinterpret_cast<const uint4*>(group + offset);
      const uint32_t pairs[] = {key.x, key.y, key.z, key.w};
#pragma unroll
      for (int h = 0; h < kHeadsTogether; ++h) {
        const float* q = queries + min(first + h, a.heads - 1) * a.size + 8 * chunk;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float2 k = __half22float2(as_half2(pairs[i]));
          products[h] += q[2 * i] * k.x + q[2 * i + 1] * k.y;
        }
      }
    }
#pragma unroll
    for (int h = 0; h < kHeadsTogether; ++h) score += first + h < a.heads ? portable::larger(products[h], 0.0f) : 0.0f;
  }
  return score;
}

__global__ __launch_bounds__(kThreads) void score_blocks(const __grid_constant__ BlockScores p) {
  const int token = blockIdx.x / p.token_thread_blocks,
            index = blockIdx.x % p.token_thread_blocks * kThreads + threadIdx.x;
  follow_previous_kernel();
  if (index >= p.blocks) return;
  const int whole = max(0, p.a.positions[token] + 1) / p.block;
  p.a.out[static_cast<size_t>(token) * p.blocks + index] = index < whole
                                                               ? score_of(p.a, token, (index + 1) * p.block - 1)
                                                           : index == whole ? INFINITY
                                                                            : -INFINITY;
}

}  // namespace

void lower(const BlockScoresStep& step, Lowering& lowering) {
  const AttentionStep reading{.q = step.q,
                              .keys = step.keys,
                              .values = step.keys,
                              .positions = step.positions,
                              .sequences = step.sequences,
                              .page_table = step.page_table,
                              .out = step.out};
  const int blocks = static_cast<int>(step.out.shape[1]);
  const BlockScores p{attention_of(reading, lowering), step.block, blocks, divide_up(blocks, kThreads)};
  lowering.launch(score_blocks, {dim3(p.a.tokens * p.token_thread_blocks), kThreads}, p);
}

}  // namespace skerry::cuda
