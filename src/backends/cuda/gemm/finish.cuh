// From a patch's sums to its outputs.
#pragma once

#include "backends/cuda/gemm/pipeline.cuh"

namespace skerry::cuda {

// Which groups of eight tokens a block finishes.
struct Groups {
  int first, end;
  SKERRY_DEVICE bool has(int group) const { return group >= first && group < end; }
};

// Block b's partial sums of patch i have slot b + i: the two only ever grow together.
template <int kTokens>
SKERRY_DEVICE float4* partials_of(const Gemm& p, int block, int patch) {
  return p.partials + static_cast<size_t>(block + patch) * (kWarpTiles * kTokens / 8 * kGemmThreads) + threadIdx.x;
}

template <int kTokens>
SKERRY_DEVICE void publish_partials(const Gemm& p, int patch, const PatchSums<kTokens>& sums) {
  float4* partials = partials_of<kTokens>(p, blockIdx.x, patch);
#pragma unroll
  for (int i = 0; i < kWarpTiles * kTokens / 8; ++i)
    __stcg(partials + i * kGemmThreads, sums[i % kWarpTiles][i / kWarpTiles]);
  sync_first<kGemmThreads>();
  if (threadIdx.x == 0) add_release(p.counters + patch);
}

// Adds up this block's part of a shared patch, in the order of the blocks that shared it.
template <int kTokens>
SKERRY_DEVICE Groups gather_partials(const Gemm& p, int patch, PatchSums<kTokens>& sums) {
  const int first = p.block_of_shared_span(patch * p.operand.spans);
  const int count = p.block_of_shared_span((patch + 1) * p.operand.spans - 1) - first + 1, own = blockIdx.x - first;
  const Groups groups{own * (kTokens / 8) / count, (own + 1) * (kTokens / 8) / count};
  if (threadIdx.x == 0) wait_until_at_least(p.counters + patch, count);
  sync_first<kGemmThreads>();
#pragma unroll(kTokens <= 32 ? 4 : 1)
  for (int block = first; block < first + count; ++block) {
    const float4* partials = partials_of<kTokens>(p, block, patch);
#pragma unroll
    for (int i = 0; i < kWarpTiles * kTokens / 8; ++i) {
      float4& sum = sums[i % kWarpTiles][i / kWarpTiles];
      sum = sum + (groups.has(i / kWarpTiles) ? __ldcg(partials + i * kGemmThreads) : float4{});
    }
  }
  // Each block counts again as it leaves, and the last clears the counter.
  if (threadIdx.x == 0 && atomicAdd(p.counters + patch, 1) == 2 * count - 1) p.counters[patch] = 0;
  return groups;
}

// A thread's elements of one tile in an array of [tokens, rows]: two adjacent rows, for two adjacent tokens of each
// group. Its token i is token 8 * (i / 2) + i % 2 after the first.
template <bool kPaired>
struct Elements {
  size_t first;
  uint32_t rows;
  uint32_t wanted[2];  // for each row, a bit for each token

  SKERRY_DEVICE uint32_t offset(int i) const { return (i / 2 * 8 + i % 2) * rows; }
  SKERRY_DEVICE bool has(int row, int i) const { return (wanted[row] >> i & 1) != 0; }

  SKERRY_DEVICE float2 load(const float* array, int i) const {
    const float* at = array + first + offset(i);
    if constexpr (kPaired) return has(0, i) ? __ldcg(reinterpret_cast<const float2*>(at)) : float2{};
    return {has(0, i) ? __ldcg(at) : 0.0f, has(1, i) ? __ldcg(at + 1) : 0.0f};
  }

  SKERRY_DEVICE void store(float* array, int i, float2 values) const {
    float* at = array + first + offset(i);
    if constexpr (kPaired) {
      if (has(0, i)) __stcg(reinterpret_cast<float2*>(at), values);
    } else {
      if (has(0, i)) __stcg(at, values.x);
      if (has(1, i)) __stcg(at + 1, values.y);
    }
  }
};

// All loads come before the first store, so that they are in flight together.
template <int kTokens, bool kPaired>
SKERRY_DEVICE void add_and_store(const Gemm& p, const Patch& patch, Groups groups, const int (&row)[kWarpTiles],
                                 PatchSums<kTokens>& sums) {
  const MatmulPart& target = p.outputs.parts[patch.part];
  const int rows = target.weights.rows, first_token = patch.token_block * kTokens + lane_index() % 4 * 2;
  const int left = max(0, p.tokens - first_token), present = left / 8 * 2 + min(left % 8, 2);
  const auto below = [](int bits) { return static_cast<uint32_t>((uint64_t{1} << bits) - 1); };
  const uint32_t tokens = below(min(present, 2 * groups.end)) & ~below(2 * groups.first);
  const auto elements = [&](int tile) {
    return Elements<kPaired>{static_cast<size_t>(first_token) * rows + row[tile],
                             static_cast<uint32_t>(rows),
                             {row[tile] < rows ? tokens : 0, row[tile] + 1 < rows ? tokens : 0}};
  };

  if (p.outputs.residual != nullptr) {
#pragma unroll
    for (int i = 0; i < kWarpTiles * kTokens / 8; ++i) {
      const int tile = i % kWarpTiles, n = i / kWarpTiles;
      const float2 first = elements(tile).load(p.outputs.residual, 2 * n),
                   second = elements(tile).load(p.outputs.residual, 2 * n + 1);
      sums[tile][n] = sums[tile][n] + float4{first.x, second.x, first.y, second.y};
    }
  }
#pragma unroll
  for (int tile = 0; tile < kWarpTiles; ++tile) {
    if (tile > 0 && patch.gated) break;
#pragma unroll
    for (int n = 0; n < kTokens / 8; ++n) {
      elements(tile).store(target.out, 2 * n, {sums[tile][n].x, sums[tile][n].z});
      elements(tile).store(target.out, 2 * n + 1, {sums[tile][n].y, sums[tile][n].w});
    }
  }
}

template <int kTokens>
SKERRY_DEVICE void finish_patch(const Gemm& p, const Patch& patch, Groups groups, int warp, PatchSums<kTokens>& sums) {
  const int lane = lane_index();
  const auto* factors =
      reinterpret_cast<const float2*>(p.operand.token_factors + patch.token_block * kTokens) + lane % 4;
  int row[kWarpTiles];
  float4 bias[kWarpTiles];
  float ungain[kWarpTiles];
#pragma unroll
  for (int tile = 0; tile < kWarpTiles; ++tile) {
    const MatmulPart& part = p.outputs.parts[patch.part_of(tile)];
    row[tile] = patch.tile_of(warp * kWarpTiles + tile) * kTileRows + lane / 4 * 2;
    const auto bias_of = [&](int at) { return part.bias != nullptr && at < part.weights.rows ? part.bias[at] : 0.0f; };
    const float first = bias_of(row[tile]), second = bias_of(row[tile] + 1);
    bias[tile] = {first, first, second, second};
    ungain[tile] = 1 / part.weights.gain;
  }
#pragma unroll
  for (int i = 0; i < kWarpTiles * kTokens / 8; ++i) {
    const int tile = i % kWarpTiles, n = i / kWarpTiles;
    const float first = factors[4 * n].x * ungain[tile], second = factors[4 * n].y * ungain[tile];
    sums[tile][n] = sums[tile][n] * float4{first, second, first, second} + bias[tile];
  }

  if (patch.gated) {
    p.outputs.visit_gate([&](auto gate) {
#pragma unroll
      for (int n = 0; n < kTokens / 8; ++n) {
        const float4 x = sums[0][n];
        sums[0][n] = float4{gate(x.x), gate(x.y), gate(x.z), gate(x.w)} * sums[1][n];
      }
    });
  }
  p.paired ? add_and_store<kTokens, true>(p, patch, groups, row, sums)
           : add_and_store<kTokens, false>(p, patch, groups, row, sums);
}

}  // namespace skerry::cuda
