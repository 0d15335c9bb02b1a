// From a patch's sums to its outputs.
#pragma once

#include "backends/cuda/gemm/sharing.cuh"

namespace skerry::cuda {

// A thread has two adjacent rows of each tile, for two adjacent tokens of each group. The constructor starts the loads
// that there are registers for, so that they can come while the sums are gathered.
template <int kTokens>
class Finisher {
 public:
  SKERRY_DEVICE Finisher(const Gemm& p, const Patch& patch, int first_token, const float* factors, Groups groups,
                         int warp)
      : p_(p),
        patch_(patch),
        token_(first_token + lane_index() % 4 * 2),
        groups_(groups),
        factors_(reinterpret_cast<const float2*>(factors) + lane_index() % 4) {
    const int in_tile = lane_index() / 4 * 2;
    row_ = patch.tile_of(warp * kWarpTiles) * kTileRows + in_tile;
#pragma unroll
    for (int tile = 0; tile < kWarpTiles; ++tile) {
      const MatmulPart& part = p.outputs.parts[patch.part_of(tile)];
      const auto bias_of = [&](int at) {
        const size_t rows = part.weights.rows;
        return part.bias != nullptr && at < rows ? part.bias[p.expert_of(patch.token_block) * rows + at] : 0.0f;
      };
      const int row = patch.tile_of(warp * kWarpTiles + tile) * kTileRows + in_tile;
      biases_[tile] = {bias_of(row), bias_of(row + 1)};
    }
    if constexpr (kLoadsEarly) {
      first_factors_ = *factors_;
      load_residual(residual_, [](float& to, float value) { to = value; });
    }
  }

  SKERRY_DEVICE void finish(PatchSums<kTokens>& sums, const int32_t* slot_pairs) const {
#pragma unroll
    for (int i = 0; i < kWarpTiles * kGroups; ++i) {
      const int tile = i % kWarpTiles, n = i / kWarpTiles;
      const float ungain = 1 / p_.outputs.parts[patch_.part_of(tile)].weights.gain;
      const float2 factors = kLoadsEarly ? first_factors_ : factors_[4 * n];
      const float first = factors.x * ungain, second = factors.y * ungain;
      const float2 bias = biases_[tile];
      sums[tile][n] = sums[tile][n] * float4{first, second, first, second} + float4{bias.x, bias.x, bias.y, bias.y};
    }
    if (patch_.gated) {
      p_.outputs.visit_gate<true>([&](auto gate) {
#pragma unroll
        for (int n = 0; n < kGroups; ++n) sums[0][n] = apply(gate, sums[0][n], sums[1][n]);
      });
    }

    if constexpr (kLoadsEarly) {
#pragma unroll
      for (int tile = 0; tile < kWarpTiles; ++tile) sums[tile][0] = sums[tile][0] + residual_[tile][0];
    } else {
      if (p_.grouped()) return scatter(sums, slot_pairs);
      load_residual(sums, [](float& to, float value) { to += value; });
    }
    const uint64_t policy = l2_policy(p_.large_outputs);
    each_pair(p_.outputs.parts[patch_.part].out, patch_.gated ? 1 : kWarpTiles, sums,
              [&](auto whole, float* at, bool has_first, bool has_second, float first, float second) {
                if (whole && has_first) store_with(policy, at, {first, second});
                if (!whole && has_first) __stcg(at, first);
                if (!whole && has_second) __stcg(at + 1, second);
              });
  }

 private:
  static constexpr int kGroups = kTokens / 8;
  static constexpr bool kLoadsEarly = kGroups == 1;  // which experts never use

  // Visits each pair of rows with its address, whether each exists, and its two sums. `whole` is known when compiling,
  // and says that all the rows exist and move in pairs.
  template <class Value, class Sums, class Visit>
  SKERRY_DEVICE void each_pair(Value* array, int tiles, Sums& sums, Visit visit) const {
    const int rows = p_.outputs.parts[patch_.part].weights.rows;
    const uint32_t begin = 8 * groups_.first,
                   count = max(0, min(8 * groups_.end, p_.operand.input.tokens - token_) - static_cast<int>(begin));
    array += static_cast<size_t>(token_) * rows + row_;
    asm("" : "+l"(array));  // or each address is summed from its terms again
    const auto each = [&](auto whole) {
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        const uint32_t token = i / 2 * 8 + i % 2;
#pragma unroll
        for (int tile = 0; tile < kWarpTiles; ++tile) {
          const auto has = [&](int r) {
            return token - begin < count && tile < tiles && (whole || row_ + tile * kTileRows + r < rows);
          };
          auto& sum = sums[tile][i / 2];
          visit(whole, array + static_cast<size_t>(static_cast<uint32_t>(rows)) * token + tile * kTileRows, has(0),
                has(1), i % 2 == 0 ? sum.x : sum.y, i % 2 == 0 ? sum.z : sum.w);
        }
      }
    };
    const int last_row = (row_ + (tiles - 1) * kTileRows) | (kTileRows - 1);
    p_.paired&& last_row < rows ? each(std::true_type{}) : each(std::false_type{});
  }

  // All loads come before the first store, so that they are in flight together.
  template <class Take>
  SKERRY_DEVICE void load_residual(PatchSums<kTokens>& sums, Take take) const {
    if (p_.outputs.residual == nullptr) return;
    each_pair(p_.outputs.residual, kWarpTiles, sums,
              [&](auto whole, const float* at, bool has_first, bool has_second, float& first, float& second) {
                float2 pair{};
                if (whole && has_first) pair = __ldcg(reinterpret_cast<const float2*>(at));
                if (!whole) pair = {has_first ? __ldcg(at) : 0.0f, has_second ? __ldcg(at + 1) : 0.0f};
                take(first, pair.x), take(second, pair.y);
              });
  }

  // The experts' rows go back to the pairs that they belong to.
  SKERRY_DEVICE void scatter(const PatchSums<kTokens>& sums, const int32_t* slot_pairs) const {
    const MatmulPart& target = p_.outputs.parts[0];
    const uint32_t rows = target.weights.rows, end = patch_.gated ? min(rows, row_ + 2) : rows;
    int2 pairs[kGroups];
#pragma unroll
    for (int n = 0; n < kGroups; ++n) pairs[n] = reinterpret_cast<const int2*>(slot_pairs)[4 * n + lane_index() % 4];
    const auto each = [&](auto store) {
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        const int pair = i % 2 == 0 ? pairs[i / 2].x : pairs[i / 2].y;
        float* to = target.out + row_ + static_cast<size_t>(rows) * static_cast<uint32_t>(pair);
#pragma unroll
        for (int tile = 0; tile < kWarpTiles; ++tile) {
          const float4& sum = sums[tile][i / 2];
          store(to + tile * kTileRows, pair >= 0, row_ + tile * kTileRows,
                i % 2 == 0 ? float2{sum.x, sum.z} : float2{sum.y, sum.w});
        }
      }
    };
    if (p_.paired) {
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

  const Gemm& p_;
  const Patch patch_;
  const int token_;
  const Groups groups_;
  const float2* factors_;
  int row_;
  float2 biases_[kWarpTiles], first_factors_{};
  PatchSums<8> residual_ = {};
};

}  // namespace skerry::cuda
