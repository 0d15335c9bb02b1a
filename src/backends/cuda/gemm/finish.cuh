// From a patch's sums to its outputs.
#pragma once

#include "backends/cuda/gemm/sharing.cuh"

namespace skerry::cuda {

// A thread has two adjacent rows of each tile, for two adjacent tokens of each group. kWhole says that all those rows
// exist and move in pairs. All loads come before the first store, so that they are in flight together.
template <int kTokens, bool kWhole>
SKERRY_DEVICE void add_and_store(const Gemm& p, const Patch& patch, Groups groups, int row, PatchSums<kTokens>& sums) {
  const MatmulPart& target = p.outputs.parts[patch.part];
  const int rows = target.weights.rows, first_token = patch.token_block * kTokens + lane_index() % 4 * 2;
  const uint32_t begin = 8 * groups.first,
                 count = max(0, min(8 * groups.end, p.tokens - first_token) - static_cast<int>(begin));
  const size_t first = static_cast<size_t>(first_token) * rows + row;
  // Visits each pair of rows with its address, whether each exists, and its two sums.
  const auto each = [&](auto* array, int tiles, auto visit) {
    array += first;
    asm("" : "+l"(array));  // or each address is summed from its terms again
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      const uint32_t token = i / 2 * 8 + i % 2;
#pragma unroll
      for (int tile = 0; tile < kWarpTiles; ++tile) {
        const auto has = [&](int r) {
          return token - begin < count && tile < tiles && (kWhole || row + tile * kTileRows + r < rows);
        };
        float4& sum = sums[tile][i / 2];
        visit(array + static_cast<size_t>(static_cast<uint32_t>(rows)) * token + tile * kTileRows, has(0), has(1),
              i % 2 == 0 ? sum.x : sum.y, i % 2 == 0 ? sum.z : sum.w);
      }
    }
  };

  if (p.outputs.residual != nullptr) {
    each(p.outputs.residual, kWarpTiles,
         [](const float* at, bool has_first, bool has_second, float& first, float& second) {
           float2 pair{};
           if (kWhole && has_first) pair = __ldcg(reinterpret_cast<const float2*>(at));
           if (!kWhole) pair = {has_first ? __ldcg(at) : 0.0f, has_second ? __ldcg(at + 1) : 0.0f};
           first += pair.x, second += pair.y;
         });
  }
  each(target.out, patch.gated ? 1 : kWarpTiles,
       [](float* at, bool has_first, bool has_second, float first, float second) {
         if (kWhole && has_first) __stcg(reinterpret_cast<float2*>(at), {first, second});
         if (!kWhole && has_first) __stcg(at, first);
         if (!kWhole && has_second) __stcg(at + 1, second);
       });
}

// The same for experts, whose rows go back to the pairs that they belong to.
template <int kTokens>
SKERRY_DEVICE void scatter(const Gemm& p, const Patch& patch, int row, const PatchSums<kTokens>& sums) {
  const MatmulPart& target = p.outputs.parts[0];
  const uint32_t rows = target.weights.rows, end = patch.gated ? min(rows, row + 2) : rows;
  const auto* slots =
      reinterpret_cast<const int2*>(p.grouping.slot_pairs + patch.token_block * kTokens) + lane_index() % 4;
  int2 pairs[kTokens / 8];
#pragma unroll
  for (int n = 0; n < kTokens / 8; ++n) pairs[n] = slots[4 * n];
  const auto each = [&](auto store) {
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      const int pair = i % 2 == 0 ? pairs[i / 2].x : pairs[i / 2].y;
      float* to = target.out + row + static_cast<size_t>(rows) * static_cast<uint32_t>(pair);
#pragma unroll
      for (int tile = 0; tile < kWarpTiles; ++tile) {
        const float4& sum = sums[tile][i / 2];
        store(to + tile * kTileRows, pair >= 0, row + tile * kTileRows,
              i % 2 == 0 ? float2{sum.x, sum.z} : float2{sum.y, sum.w});
      }
    }
  };
  if (p.paired) {
    each([&](float* to, bool wanted, uint32_t first, float2 two) {
      if (wanted && first < end) __stcg(reinterpret_cast<float2*>(to), two);
    });
  } else {
    each([&](float* to, bool wanted, uint32_t first, float2 two) {
      if (wanted && first < end) __stcg(to, two.x);
      if (wanted && first + 1 < end) __stcg(to + 1, two.y);
    });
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
    const auto bias_of = [&](int at) {
      const size_t rows = part.weights.rows;
      return part.bias != nullptr && at < rows ? part.bias[p.expert_of(patch.token_block) * rows + at] : 0.0f;
    };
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
    p.outputs.visit_gate<true>([&](auto gate) {
#pragma unroll
      for (int n = 0; n < kTokens / 8; ++n) sums[0][n] = apply(gate, sums[0][n], sums[1][n]);
    });
  }
  if (p.grouped()) return scatter<kTokens>(p, patch, row[0], sums);
  const bool whole = p.paired && (row[kWarpTiles - 1] | (kTileRows - 1)) < p.outputs.parts[patch.part].weights.rows;
  whole ? add_and_store<kTokens, true>(p, patch, groups, row[0], sums)
        : add_and_store<kTokens, false>(p, patch, groups, row[0], sums);
}

}  // namespace skerry::cuda
