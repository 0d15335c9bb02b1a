// A matmul's activations as f16, in the very bytes that the tiled kernel wants in shared memory: for each block of
// tokens, Atoms::by_columns (kernels/mma.cuh), with columns in the order of packed_layout.h.
#pragma once

#include "backends/cuda/experts/grouping.h"
#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace skerry::cuda {

struct GemmOperand {
  MatmulInput input;
  unsigned char* halves;
  float* token_factors;  // undo each token's scaling, and apply its norm
  int32_t block_tokens, spans;
  // With experts, a row of the input goes to the slots of `copies` adjacent pairs. A pair with no slot has no expert,
  // and its row of `results` is cleared instead.
  const int32_t* pair_slots;
  float* results;
  int32_t copies, result_rows;

  constexpr size_t span_bytes() const { return static_cast<size_t>(block_tokens) * kSpanColumns * 2; }
  constexpr unsigned char* block(int index) const { return halves + index * span_bytes() * spans; }
  SKERRY_DEVICE int slot_of(int token, int copy) const {
    return pair_slots == nullptr ? token : pair_slots[token * copies + copy];
  }
};

// Claims the memory for `blocks` blocks of tokens.
GemmOperand gemm_operand(const MatmulInput& input, int block_tokens, int blocks, Lowering& lowering);

// Adds a launch that makes it.
void lower_operand(const GemmOperand& operand, Lowering& lowering);

// The sixteen columns that make two adjacent chunks of 16 bytes: four from each lane's run.
struct Strip {
  static constexpr int kInASpan = kSpanColumns / 16;
  float4 runs[4];

  template <bool kAligned>
  static SKERRY_DEVICE Strip load(const float* row, int columns, uint32_t index) {
    Strip strip;
#pragma unroll
    for (int run = 0; run < 4; ++run) {
      const int at = index / kInASpan * kSpanColumns + index % kInASpan * 4 + 32 * run;
      const auto one = [&](int i) { return at + i < columns ? row[at + i] : 0.0f; };
      if constexpr (kAligned) strip.runs[run] = at < columns ? *reinterpret_cast<const float4*>(row + at) : float4{};
      if constexpr (!kAligned) strip.runs[run] = {one(0), one(1), one(2), one(3)};
    }
    return strip;
  }

  SKERRY_DEVICE uint4 chunk(int which, HalfRange range) const {
    const auto pairs = [&](float4 a, float4 b) {
      return which == 0 ? float4{a.x, a.y, b.x, b.y} : float4{a.z, a.w, b.z, b.w};
    };
    return range.pack(pairs(runs[0], runs[1]), pairs(runs[2], runs[3]));
  }
};

// The adjacent warps that make one token's row.
struct Team {
  uint32_t thread, threads, barrier;
  float2* of_warps;  // in shared memory

  // The largest x and the sum of y, in a fixed order. A team does this once.
  SKERRY_DEVICE float2 join(float2 own) const {
    const auto across_lanes = [](float2 v) { return float2{warp_reduce(v.x, Max{}), warp_reduce(v.y, Sum{})}; };
    of_warps[thread / kWarpSize] = across_lanes(own);
    sync_at(barrier, threads);
    return across_lanes(lane_index() < threads / kWarpSize ? of_warps[lane_index()] : float2{});
  }
};

// Each thread holds kHeld strips at once. A longer row is read twice.
template <int kHeld, bool kAligned>
SKERRY_DEVICE void make_operand_row(const GemmOperand& operand, uint32_t token, const Team& team) {
  const MatmulInput& input = operand.input;
  const uint32_t strips = operand.spans * Strip::kInASpan, stride = kHeld * team.threads;
  const float* row = input.x + static_cast<size_t>(token) * input.columns;
  Strip held[kHeld];
  const auto each = [&](uint32_t first, auto visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (first + i * team.threads < strips) visit(i, first + i * team.threads + team.thread);
    }
  };
  // Returns the sum of squares, if there is a norm.
  const auto load = [&](uint32_t first) {
    float squares = 0;
    each(first, [&](int i, uint32_t strip) { held[i] = Strip::load<kAligned>(row, input.columns, strip); });
    if (input.norm_weight == nullptr) return squares;
    each(first, [&](int i, uint32_t strip) {
      const Strip weights = Strip::load<kAligned>(input.norm_weight, input.columns, strip);
#pragma unroll
      for (int run = 0; run < 4; ++run) {
        squares += sum_of_squares(held[i].runs[run]);
        held[i].runs[run] = held[i].runs[run] * weights.runs[run];
      }
    });
    return squares;
  };

  const int own_copy = lane_index() < operand.copies ? operand.slot_of(token, lane_index()) : 0;
  float2 measures{};
#pragma unroll 1
  for (uint32_t first = 0; first < strips; first += stride) {
    measures.y += load(first);
    each(first, [&](int i, uint32_t) {
#pragma unroll
      for (const float4& run : held[i].runs) measures.x = fmaxf(measures.x, largest_magnitude(run));
    });
  }
  measures = team.join(measures);

  const HalfRange range(measures.x);
#pragma unroll 1
  for (uint32_t first = 0; first < strips; first += stride) {
    if (strips > stride) load(first);
    uint4 packed[kHeld][2];
    each(first,
         [&](int i, uint32_t) { packed[i][0] = held[i].chunk(0, range), packed[i][1] = held[i].chunk(1, range); });
#pragma unroll 1
    for (int copy = 0; copy < operand.copies; ++copy) {
      const int slot = copy < kWarpSize ? __shfl_sync(kAllLanes, own_copy, copy) : operand.slot_of(token, copy);
      if (slot < 0) {
        float* result = operand.results + static_cast<size_t>(token * operand.copies + copy) * operand.result_rows;
#pragma unroll 1
        for (int i = team.thread; i < operand.result_rows; i += team.threads) result[i] = 0;
        continue;
      }
      if (team.thread == 0) operand.token_factors[slot] = range.down * input.norm_factor(measures.y);
      unsigned char* block = operand.block(slot / operand.block_tokens);
      each(first, [&](int i, uint32_t strip) {
        // Odd rows hold the two chunks the other way round.
        const int offset = Atoms::by_columns(operand.block_tokens).offset(slot % operand.block_tokens, 2 * strip);
        if (strip < strips) *reinterpret_cast<uint4*>(block + offset) = packed[i][0];
        if (strip < strips) *reinterpret_cast<uint4*>(block + (offset ^ 16)) = packed[i][1];
      });
    }
  }
}

// No earlier kernel writes the norm's weight, and it has long left L2.
SKERRY_DEVICE void prefetch_norm_weight(const MatmulInput& input) {
  const int at = threadIdx.x * 32;
  if (input.norm_weight != nullptr && blockIdx.x < 2 && at < input.columns) prefetch_to_l2(input.norm_weight + at);
}

}  // namespace skerry::cuda
