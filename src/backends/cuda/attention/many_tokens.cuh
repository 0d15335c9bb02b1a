// Flash attention for runs of tokens. A block's rows are pairs of a token and a query head of one kv head, so that
// grouped heads share each tile of keys and values.
#pragma once

#include "backends/cuda/attention/problem.cuh"

namespace skerry::cuda {

constexpr int kMaxTileStages = 5;

struct RunAttention {
  Attention a;
  const half* queries;  // prepared: [tokens, heads, padded size]
  int32_t stages;
  bool skip_lone;  // a chain takes the tokens that are alone
};

// The warpgroups share a ring of tiles and are otherwise free to drift, so that one's softmax overlaps another's
// products.
template <int kSize>
class RunAttender {
 public:
  static constexpr int kWarpgroups = kSize > 128 ? 2 : 3, kThreads = kWarpgroups * kWarpgroupSize,
                       kRows = kWarpgroups * 64;
  static constexpr int kPositions = kSize > 128 ? 32 : 64, kTileBytes = kPositions * kSize * 2;
  static constexpr int kStageBytes = 2 * kTileBytes;  // keys and values

  struct Barriers {
    Barrier full[kMaxTileStages], empty[kMaxTileStages];
  };

  // Later rows see more positions, so they start first.
  SKERRY_DEVICE explicit RunAttender(const RunAttention& p)
      : p_(p),
        a_(p.a),
        kv_head_(blockIdx.x % a_.kv_heads),
        first_row_((gridDim.x - 1 - blockIdx.x) / a_.kv_heads * kRows) {
    if (threadIdx.x < p.stages) {
      barriers().full[threadIdx.x].init(kHasBulkCopy ? 1 : kWarpgroupSize);
      barriers().empty[threadIdx.x].init(kThreads / kWarpSize);
    }
    fence_async_shared();
    __syncthreads();
  }

  // Runs are taken one by one, so that nothing of one sequence can reach another.
  SKERRY_DEVICE void run() {
    const int end = min(a_.tokens, (first_row_ + kRows - 1) / a_.group + 1);
    for (int token = first_row_ / a_.group, count; token < end; token += count) {
      if (p_.skip_lone) token += count_lone(token, end);
      if (token == end) break;
      const int position = a_.positions[token];
      count = run_length(token, end, position < 0);
      attend(token, count, position);
    }
    finish_copies();
  }

 private:
  static constexpr int kChunks = kSize / 8, kGroups = kPositions / 8;

  struct Place {
    int stage = 0;
    uint32_t parity = 0;
  };

  SKERRY_DEVICE Barriers& barriers() const {
    return *reinterpret_cast<Barriers*>(dynamic_shared + p_.stages * kStageBytes);
  }
  SKERRY_DEVICE void advance(Place& place) const {
    if (++place.stage == p_.stages) place = {0, place.parity ^ 1};
  }

  // How many tokens in a row, from this one, meet a condition.
  template <class Condition>
  SKERRY_DEVICE int count_while(int token, int end, Condition condition) const {
    for (int count = 0;; count += kWarpSize) {
      const int other = token + count + lane_;
      const uint32_t failing = ~__ballot_sync(kAllLanes, other < end && condition(other));
      if (failing != 0) return count + __ffs(failing) - 1;
    }
  }

  SKERRY_DEVICE int count_lone(int token, int end) const {
    return count_while(token, end, [&](int other) { return (a_.positions[other] >= 0) & a_.alone(other); });
  }

  SKERRY_DEVICE int run_length(int token, int end, bool padding) const {
    return count_while(token, end,
                       [&](int other) { return padding ? a_.positions[other] < 0 : a_.same_run(token, other); });
  }

  // The first warp does this with bulk copies, or else the first warpgroup. A tile takes a copy for each page in it.
  // `page` is that of the tile's first visible position, and becomes the next tile's.
  SKERRY_DEVICE void load_tile(int sequence, int start, int begin, int end, int& page) {
    if (start >= end || warp_ >= (kHasBulkCopy ? 1 : 4)) return;
    Barrier& full = barriers().full[loading_.stage];
    barriers().empty[loading_.stage].wait(loading_.parity ^ 1);
    const int length = min(kPositions, 1 << a_.page_shift), first = max(start, begin & -length),
              last = min(start + kPositions, end) - 1;
    if (kHasBulkCopy && elected()) full.arrive_expecting(((last & -length) + length - first) * 2 * kSize * 2);
#pragma unroll 1
    for (int at = first; at <= last; at += length) {
      const size_t offset = a_.cache_offset(__shfl_sync(kAllLanes, page, 0), kv_head_, at, kSize);
      if (at + length < end) page = a_.page_of(sequence, at + length);
      unsigned char* to = dynamic_shared + loading_.stage * kStageBytes + (at - start) * kSize * 2;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if constexpr (!kHasBulkCopy) {
          copy_together<kWarpgroupSize>(to + i * kTileBytes, a_.caches[i] + offset, length * kSize * 2, threadIdx.x);
        } else if (elected()) {
          full.copy_bulk(to + i * kTileBytes, a_.caches[i] + offset, length * kSize * 2, l2_policy(false));
        }
      }
    }
    if constexpr (!kHasBulkCopy) full.arrive_after_copies();
    advance(loading_);
  }

  // Slots outside [begin, end) may hold NaN, which a weight of zero does not hide. Each warpgroup writes the same
  // zeros.
  SKERRY_DEVICE void clear_unseen_values(unsigned char* values, int start, int begin, int end) const {
#pragma unroll 1
    for (int i = threadIdx.x % kWarpgroupSize; i < kPositions * kChunks; i += kWarpgroupSize) {
      const int row = i / kChunks;
      if (start + row < begin || start + row >= end)
        *reinterpret_cast<uint4*>(values + Atoms::by_rows(kSize).offset(row, i % kChunks)) = {};
    }
    fence_async_shared();
    sync_warpgroup();
  }

  SKERRY_DEVICE void attend(int first_token, int count, int first_position) {
    const int t = lane_ % 4, sequence = a_.sequences[first_token];
    const int begin = a_.first_visible(first_position), end = first_position < 0 ? 0 : first_position + count;
    // Tiles are loaded into stages that were used two tiles ago, and so seldom wait for a slow warpgroup.
    const int ahead = (p_.stages - 2) * kPositions;
    int start = begin / kPositions * kPositions, page = begin < end ? a_.page_of(sequence, begin) : 0;
    for (int at = start; at < start + ahead; at += kPositions) load_tile(sequence, at, begin, end, page);

    // A thread has two rows. One outside the run sees what the run's first token does, and is not stored.
    bool in_run[2];
    int position[2], head[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = first_row_ + warp_ * 16 + lane_ / 4 + 8 * r, token = row / a_.group;
      in_run[r] = token >= first_token && token < first_token + count;
      position[r] = first_position + (in_run[r] ? token - first_token : 0);
      head[r] = token * a_.heads + kv_head_ * a_.group + row % a_.group;
    }
    uint4 q[kSize / 16][1];
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      const auto pair = [&](int r, int column) {
        const half* at = p_.queries + static_cast<size_t>(head[r]) * kSize + 2 * t + column;
        return in_run[r] && begin < end ? *reinterpret_cast<const uint32_t*>(at) : 0;
      };
      q[step][0] = {pair(0, 16 * step), pair(1, 16 * step), pair(0, 16 * step + 8), pair(1, 16 * step + 8)};
    }

    float4 sums[kChunks] = {};
    float top[2] = {kNoScore, kNoScore}, total[2] = {};
    for (; start < end; start += kPositions, advance(reading_)) {
      load_tile(sequence, start + ahead, begin, end, page);
      barriers().full[reading_.stage].wait(reading_.parity);
      unsigned char* stage = dynamic_shared + reading_.stage * kStageBytes;
      if (start < begin || start + kPositions > end) clear_unseen_values(stage + kTileBytes, start, begin, end);
      const uint32_t keys = shared_address(stage);

      float4 scores[1][kGroups] = {};
      pin(scores);
      start_products();
#pragma unroll
      for (int step = 0; step < kSize / 16; ++step)
        multiply_by_rows(scores, q[step], keys, Atoms::by_rows(kSize), step);
      commit_products();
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
        multiply_by_columns(sums, weights[step], keys + kTileBytes, Atoms::by_rows(kSize), step);
      commit_products();
      wait_for_products<0>();
      pin(sums);
      if constexpr (!kHasWarpgroupMma) fence_async_shared(), __syncwarp();
      barriers().empty[reading_.stage].arrive_if(lane_ == 0);
    }

#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float sum = warp_reduce<4>(total[r], Sum{}), factor = sum == 0 ? 0.0f : 1 / sum;
#pragma unroll
      for (int n = 0; n < kChunks; ++n) {
        const float2 value =
            r == 0 ? float2{sums[n].x * factor, sums[n].y * factor} : float2{sums[n].z * factor, sums[n].w * factor};
        if (in_run[r] && 8 * n < a_.size)
          *reinterpret_cast<float2*>(a_.out + static_cast<size_t>(head[r]) * a_.size + 2 * t + 8 * n) = value;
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
  const int kv_head_, first_row_, warp_ = warp_index(), lane_ = lane_index();
  Place loading_, reading_;
};

}  // namespace skerry::cuda
