// Flash attention for runs of tokens. A block's rows are pairs of a token and a query head of one kv head, so that
// grouped heads share each tile of keys and values.
#pragma once

#include "backends/cuda/attention/problem.cuh"
#include "backends/cuda/kernels/mma.cuh"

namespace skerry::cuda {

constexpr int kBlockRows = 64;

struct RunAttention {
  Attention a;
  const half* queries;  // prepared: [tokens, heads, size]
  bool skip_lone;       // another kernel takes the tokens that are alone
};

template <int kSize>
class RunAttender {
 public:
  static constexpr int kPositions = kSize > 128 ? 32 : 64, kTileBytes = kPositions * kSize * 2;
  static constexpr int kSharedBytes = 4 * kTileBytes;  // keys and values, twice
  static constexpr int kBlocksPerMultiprocessor = kSize > 128 ? 2 : kSize > 64 ? 3 : 4;

  // Later rows see more positions, so they start first.
  SKERRY_DEVICE explicit RunAttender(const RunAttention& p)
      : p_(p),
        a_(p.a),
        kv_head_(blockIdx.x % a_.kv_heads),
        first_row_((gridDim.x - 1 - blockIdx.x) / a_.kv_heads * kBlockRows) {}

  // Runs are taken one by one, so that nothing of one sequence can reach another.
  SKERRY_DEVICE void run() {
    const int end = min(a_.tokens, (first_row_ + kBlockRows - 1) / a_.group() + 1);
    for (int token = first_row_ / a_.group(), count; token < end; token += count) {
      const int position = a_.positions[token];
      count = run_length(token, end, position < 0);
      if (position < 0 || !p_.skip_lone || !a_.alone(token)) attend(token, count, position);
    }
  }

 private:
  static constexpr int kChunks = kSize / 8, kGroups = kPositions / 8;

  SKERRY_DEVICE int run_length(int token, int end, bool padding) const {
    for (int count = 0;; count += kWarpSize) {
      const int other = token + count + lane_;
      const bool same = other < end && (padding ? a_.positions[other] < 0 : a_.same_run(token, other));
      const uint32_t different = ~__ballot_sync(kAllLanes, same);
      if (different != 0) return count + __ffs(different) - 1;
    }
  }

  // Slots outside [begin, end) may hold anything, and arrive as zeros.
  SKERRY_DEVICE void load_tile(int sequence, int start, int begin, int end, unsigned char* tile) const {
    constexpr int kRowsAtOnce = kWarpgroupSize / kChunks, kLeastPage = 16;
    const int chunk = threadIdx.x % kChunks, own_row = threadIdx.x / kChunks;
#pragma unroll
    for (int first = 0; first < kPositions; first += kLeastPage) {
      const bool any = start + first < end && start + first + kLeastPage > begin;
      const size_t base = a_.cache_offset(any ? a_.page_of(sequence, start + first) : 0, kv_head_, start + first);
#pragma unroll
      for (int i = 0; i < kLeastPage; i += kRowsAtOnce) {
        const int row = first + i + own_row;
        const bool wanted = start + row >= begin && start + row < end && chunk * 8 < a_.size;
        const size_t offset = base + (wanted ? (i + own_row) * a_.size + chunk * 8 : 0);
        copy_16_async(tile + slab_offset(kPositions, row, chunk), a_.keys + offset, wanted);
        copy_16_async(tile + kTileBytes + slab_offset(kPositions, row, chunk), a_.values + offset, wanted);
      }
    }
    commit_copies();
  }

  SKERRY_DEVICE void attend(int first_token, int count, int first_position) {
    const int t = lane_ % 4, sequence = a_.sequences[first_token];
    const int begin = a_.first_visible(first_position), end = first_position < 0 ? 0 : first_position + count;
    int start = begin / kPositions * kPositions;
    __syncthreads();
    if (start < end) load_tile(sequence, start, begin, end, dynamic_shared);

    // A thread has two rows. One outside the run sees what the run's first token does, and is not stored.
    bool in_run[2];
    int position[2];
    size_t offset[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = first_row_ + threadIdx.x / kWarpSize * 16 + lane_ / 4 + 8 * r, token = row / a_.group();
      in_run[r] = token >= first_token && token < first_token + count;
      position[r] = first_position + (in_run[r] ? token - first_token : 0);
      offset[r] = (static_cast<size_t>(token) * a_.heads + kv_head_ * a_.group() + row % a_.group()) * a_.size + 2 * t;
    }
    uint4 q[kSize / 16][1];
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      const auto pair = [&](int r, int column) {
        return in_run[r] && column < a_.size ? *reinterpret_cast<const uint32_t*>(p_.queries + offset[r] + column) : 0;
      };
      q[step][0] = {pair(0, 16 * step), pair(1, 16 * step), pair(0, 16 * step + 8), pair(1, 16 * step + 8)};
    }

    float4 sums[kChunks] = {};
    float top[2] = {kNoScore, kNoScore}, total[2] = {};
    for (int buffer = 0; start < end; start += kPositions, buffer ^= 1) {
      wait_for_copies<0>();
      fence_async_shared();
      __syncthreads();
      const uint32_t keys = shared_address(dynamic_shared) + buffer * 2 * kTileBytes;

      float4 scores[1][kGroups] = {};
      pin(scores);
      start_products();
#pragma unroll
      for (int step = 0; step < kSize / 16; ++step) multiply_by_rows(scores, q[step], keys, step);
      commit_products();
      if (start + kPositions < end)
        load_tile(sequence, start + kPositions, begin, end, dynamic_shared + (buffer ^ 1) * 2 * kTileBytes);
      wait_for_products<0>();
      pin(scores);

      if (start + kPositions - 1 > first_position || start < a_.first_visible(end - 1))
        mask(scores[0], start + 2 * t, position);
      uint4 weights[kGroups / 2];
      softmax(scores[0], top, total, sums, weights);
      pin(weights);
      pin(sums);
      start_products();
#pragma unroll
      for (int step = 0; step < kGroups / 2; ++step)
        multiply_by_columns<kPositions>(sums, weights[step], keys + kTileBytes, step);
      commit_products();
      wait_for_products<0>();
      pin(sums);
    }

#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float sum = warp_reduce<4>(total[r], Sum{}), factor = sum == 0 ? 0.0f : 1 / sum;
#pragma unroll
      for (int n = 0; n < kChunks; ++n) {
        const float2 value =
            r == 0 ? float2{sums[n].x * factor, sums[n].y * factor} : float2{sums[n].z * factor, sums[n].w * factor};
        if (in_run[r] && 8 * n < a_.size) *reinterpret_cast<float2*>(a_.out + offset[r] + 8 * n) = value;
      }
    }
  }

  SKERRY_DEVICE void mask(float4 (&scores)[kGroups], int first_column, const int (&position)[2]) const {
    const auto keep = [&](float score, int r, int column) {
      return column <= position[r] && column >= a_.first_visible(position[r]) ? score : -INFINITY;
    };
#pragma unroll
    for (int n = 0; n < kGroups; ++n) {
      const int column = first_column + 8 * n;
      const float4 s = scores[n];
      scores[n] = {keep(s.x, 0, column), keep(s.y, 0, column + 1), keep(s.z, 1, column), keep(s.w, 1, column + 1)};
    }
  }

  // Turns a tile's scores into weights, and shrinks what was summed before to match the new maxima.
  SKERRY_DEVICE void softmax(const float4 (&scores)[kGroups], float (&top)[2], float (&total)[2],
                             float4 (&sums)[kChunks], uint4 (&weights)[kGroups / 2]) const {
    float largest[2] = {-INFINITY, -INFINITY}, shrink[2];
#pragma unroll
    for (const float4& s : scores) {
      largest[0] = fmaxf(largest[0], fmaxf(s.x, s.y));
      largest[1] = fmaxf(largest[1], fmaxf(s.z, s.w));
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float higher = fmaxf(top[r], warp_reduce<4>(largest[r], Max{}) * a_.score_scale);
      shrink[r] = fast_exp2(top[r] - higher);
      top[r] = higher;
      total[r] *= shrink[r];
    }
    const auto pair = [&](int r, float a, float b) {
      a = fast_exp2(a * a_.score_scale - top[r]);
      b = fast_exp2(b * a_.score_scale - top[r]);
      total[r] += a + b;
      return pack_halves(a, b);
    };
#pragma unroll
    for (int n = 0; n < kGroups; n += 2) {
      const float4 a = scores[n], b = scores[n + 1];
      weights[n / 2] = {pair(0, a.x, a.y), pair(1, a.z, a.w), pair(0, b.x, b.y), pair(1, b.z, b.w)};
    }
    if (__all_sync(kAllLanes, shrink[0] == 1 && shrink[1] == 1)) return;
#pragma unroll
    for (float4& s : sums) s = {s.x * shrink[0], s.y * shrink[0], s.z * shrink[1], s.w * shrink[1]};
  }

  const RunAttention& p_;
  const Attention& a_;
  const int kv_head_, first_row_, lane_ = lane_index();
};

}  // namespace skerry::cuda
