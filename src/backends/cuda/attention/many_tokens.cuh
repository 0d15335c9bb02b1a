// Flash attention for runs of tokens. A block's rows are pairs of a token and a query head of one kv head, so that
// grouped heads share each tile of keys and values.
#pragma once

#include <utility>

#include "backends/cuda/attention/one_row.cuh"
#include "backends/cuda/kernels/vectors.cuh"

namespace skerry::cuda {

constexpr int kMaxTileStages = 5, kMaxWarps = 12;

struct TileBarriers {
  Barrier full[kMaxTileStages], empty[kMaxTileStages];
  bool spoilt[kMaxWarps][16];  // the rows whose results are not finite
};

// Shared memory holds the stages, each a tile of keys and one of values; an f16 tile for each of the two that is
// quantised; the scores that the parts of a wide head exchange; and the barriers.
struct RunAttention {
  Attention a;
  const uint16_t* queries;  // prepared: [tokens, heads, padded size]
  int32_t stages, stage_bytes, key_bytes, widened_bytes;
  bool skip_lone;  // a chain takes the tokens that are alone
};

// Other cards than Hopper may have only 99 KB of shared memory.
constexpr int tile_positions(int size, bool hopper) { return size <= 128 ? 64 : size <= 256 || hopper ? 32 : 16; }

// The warpgroups share a ring of tiles and are otherwise free to drift, so that one's softmax overlaps another's
// products. They take different rows, or else the two parts of a wide head. kType is what the tensor cores take.
template <int kSize, Type kType, bool kPlain>
class RunAttender {
 public:
  static constexpr int kColumns = part_columns(kSize), kParts = kSize / kColumns;
  static constexpr int kWarpgroups = kSize > 128 ? 2 : 3, kThreads = kWarpgroups * kWarpgroupSize,
                       kRows = kWarpgroups / kParts * 64;

  static constexpr int exchange_bytes(int positions) { return kParts > 1 ? 2 * kParts * kRows * positions * 4 : 0; }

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
    if (lane_ < 16) barriers().spoilt[warp_][lane_] = false;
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
    repeat_spoilt_rows();
  }

 private:
  using Element = ElementOf<kType>;
  static constexpr int kPositions = tile_positions(kSize, kHasWarpgroupMma), kTileBytes = kPositions * kSize * 2;
  static constexpr int kChunks = kColumns / 8, kGroups = kPositions / 8;
  static constexpr bool kMayWiden = !kPlain && kType == Type::F16;

  struct Place {
    int stage = 0;
    uint32_t parity = 0;
  };

  SKERRY_DEVICE int slot_bytes(int which) const { return kMayWiden ? a_.slot_bytes[which] : 2 * kSize; }
  SKERRY_DEVICE bool widens() const { return kMayWiden && p_.widened_bytes > 0; }
  SKERRY_DEVICE bool bends() const { return !kPlain && a_.bends; }
  SKERRY_DEVICE bool masks() const { return !kPlain && a_.mask_width > 0; }
  SKERRY_DEVICE int last_visible(int token, int position) const {
    return kPlain ? position : a_.last_visible(token, position);
  }
  SKERRY_DEVICE int first_column() const { return kParts > 1 ? warp_ / 4 * kColumns : 0; }

  SKERRY_DEVICE unsigned char* tile(int stage, int which) const {
    if (kMayWiden) return dynamic_shared + stage * p_.stage_bytes + which * p_.key_bytes;
    return dynamic_shared + (2 * stage + which) * kTileBytes;
  }
  SKERRY_DEVICE unsigned char* exchange() const { return tile(p_.stages, 0) + (kMayWiden ? p_.widened_bytes : 0); }
  SKERRY_DEVICE TileBarriers& barriers() const {
    return *reinterpret_cast<TileBarriers*>(exchange() + exchange_bytes(kPositions));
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
    if (kHasBulkCopy && elected())
      full.arrive_expecting(((last & -length) + length - first) * (slot_bytes(0) + slot_bytes(1)));
#pragma unroll 1
    for (int at = first; at <= last; at += length) {
      const size_t slot = a_.slot_of(__shfl_sync(kAllLanes, page, 0), kv_head_, at);
      if (at + length < end) page = a_.page_of(sequence, at + length);
      const auto to = [&](int i) { return tile(loading_.stage, i) + (at - start) * slot_bytes(i); };
      const auto from = [&](int i) { return a_.caches[i] + slot * static_cast<uint32_t>(slot_bytes(i)); };
      if constexpr (!kHasBulkCopy) {
        for (int i = 0; i < 2; ++i) copy_together<kWarpgroupSize>(to(i), from(i), length * slot_bytes(i), threadIdx.x);
      } else if (elected()) {
        full.copy_bulk(to(0), from(0), length * slot_bytes(0), l2_policy(false));
        full.copy_bulk(to(1), from(1), length * slot_bytes(1), l2_policy(false));
      }
    }
    if constexpr (!kHasBulkCopy) full.arrive_after_copies();
    advance(loading_);
  }

  // Slots outside [begin, end) may hold NaN, which a weight of zero does not hide. Each warpgroup writes the same
  // zeros.
  SKERRY_DEVICE void clear_unseen_values(unsigned char* values, int start, int begin, int end) const {
#pragma unroll 1
    for (int i = threadIdx.x % kWarpgroupSize; i < kPositions * kSize / 8; i += kWarpgroupSize) {
      const int row = i / (kSize / 8);
      if (start + row < begin || start + row >= end)
        *reinterpret_cast<uint4*>(values + Atoms::by_rows(kSize).offset(row, i % (kSize / 8))) = {};
    }
    fence_async_shared();
    sync_warpgroup();
  }

  // The address of this warp's columns of the current keys (0) or values (1), as 16-bit floats. Where it widens them,
  // the whole block must meet between that and their use, and again before the next tile's.
  SKERRY_DEVICE uint32_t ready_tile(int which, int start, int begin, int end) const {
    unsigned char* ready = tile(reading_.stage, which);
    if (kMayWiden && is_quantised(a_.types[which])) {
      const unsigned char* levels = std::exchange(ready, which == 0 ? tile(p_.stages, 0) : exchange() - kTileBytes);
      if (a_.types[which] == Type::Q8_0) {
        widen_tile<8, kPositions, kSize, kThreads>(levels, ready, begin - start, end - start);
      } else {
        widen_tile<4, kPositions, kSize, kThreads>(levels, ready, begin - start, end - start);
      }
      fence_async_shared();
    } else if (which == 1 && (start < begin || start + kPositions > end)) {
      clear_unseen_values(ready, start, begin, end);
    }
    return shared_address(ready) + first_column() / kAtomColumns * kAtomBytes;
  }

  // Each part of a wide head has summed over its own columns. Tiles use two buffers in turn.
  SKERRY_DEVICE void add_other_part(float4 (&scores)[kGroups]) {
    auto* buffer = reinterpret_cast<float4(*)[kThreads]>(exchange()) + (odd_tile_ ? kGroups : 0);
    odd_tile_ = !odd_tile_;
#pragma unroll
    for (int n = 0; n < kGroups; ++n) buffer[n][threadIdx.x] = scores[n];
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kGroups; ++n) scores[n] = scores[n] + buffer[n][threadIdx.x ^ kWarpgroupSize];
  }

  SKERRY_DEVICE void attend(int first_token, int count, int first_position) {
    const int t = lane_ % 4, sequence = a_.sequences[first_token];
    const int begin = a_.first_visible(first_position),
              end = first_position < 0 ? 0 : last_visible(first_token + count - 1, first_position + count - 1) + 1;
    const int seen_by_all = last_visible(first_token, first_position), token_offset = first_token - first_position;
    // Tiles are loaded into stages that were used two tiles ago, and so seldom wait for a slow warpgroup.
    const int ahead = (p_.stages - 2) * kPositions;
    int start = begin / kPositions * kPositions, page = begin < end ? a_.page_of(sequence, begin) : 0;
    for (int at = start; at < start + ahead; at += kPositions) load_tile(sequence, at, begin, end, page);

    // A thread has two rows. One outside the run sees what the run's first token does, and is not stored.
    bool in_run[2];
    int position[2], head[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = first_row_ + (kParts > 1 ? warp_ % 4 : warp_) * 16 + lane_ / 4 + 8 * r, token = row / a_.group;
      in_run[r] = token >= first_token && token < first_token + count;
      position[r] = first_position + (in_run[r] ? token - first_token : 0);
      head[r] = token * a_.heads + kv_head_ * a_.group + row % a_.group;
    }
    uint4 q[kColumns / 16][1];
#pragma unroll
    for (int step = 0; step < kColumns / 16; ++step) {
      const auto pair = [&](int r, int column) {
        const uint16_t* at = p_.queries + static_cast<size_t>(head[r]) * kSize + first_column() + 2 * t + column;
        return in_run[r] && begin < end ? *reinterpret_cast<const uint32_t*>(at) : 0;
      };
      q[step][0] = {pair(0, 16 * step), pair(1, 16 * step), pair(0, 16 * step + 8), pair(1, 16 * step + 8)};
    }

    float4 sums[kChunks] = {};
    float top[2] = {kNoScore, kNoScore}, total[2] = {};
    for (; start < end; start += kPositions, advance(reading_)) {
      load_tile(sequence, start + ahead, begin, end, page);
      barriers().full[reading_.stage].wait(reading_.parity);
      const uint32_t keys = ready_tile(0, start, begin, end);
      if (widens()) __syncthreads();
      const uint32_t values = ready_tile(1, start, begin, end);

      float4 scores[1][kGroups] = {};
      pin(scores);
      start_products();
#pragma unroll
      for (int step = 0; step < kColumns / 16; ++step)
        multiply_by_rows<Element>(scores, q[step], keys, Atoms::by_rows(kSize), step);
      commit_products();
      wait_for_products<0>();
      pin(scores);

      if constexpr (kParts > 1) add_other_part(scores[0]);
      if (bends()) bend(scores[0], start + 2 * t, position, head);
      if (start + kPositions - 1 > seen_by_all ||
          start < a_.first_visible(kPlain ? end - 1 : first_position + count - 1))
        mask(scores[0], start + 2 * t, position, token_offset);
      if (masks()) hide(scores[0], find_hidden(start + 2 * t, position, token_offset, end));
      uint4 weights[kGroups / 2];
      softmax(scores[0], top, total, sums, weights);
      if (kParts == 1 && widens()) __syncthreads();
      pin(weights);
      pin(sums);
      start_products();
#pragma unroll
      for (int step = 0; step < kGroups / 2; ++step)
        multiply_by_columns<Element>(sums, weights[step], values, Atoms::by_rows(kSize), step);
      commit_products();
      wait_for_products<0>();
      pin(sums);
      if constexpr (!kHasWarpgroupMma) fence_async_shared(), __syncwarp();
      barriers().empty[reading_.stage].arrive_if(lane_ == 0);
    }

    if (a_.mixing<kPlain>(Attention::kValues) > 1) unmix(sums);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float sum = warp_reduce<4>(total[r], Sum{}), zero = 0;
      if (a_.sinks != nullptr) sum += fast_exp2(a_.sinks[head[r] % a_.heads] * kLog2E - top[r]);
      const float factor = sum == 0 ? 0.0f : 1 / sum;
#pragma unroll
      for (int n = 0; n < kChunks; ++n) {
        const float2 value =
            r == 0 ? float2{sums[n].x * factor, sums[n].y * factor} : float2{sums[n].z * factor, sums[n].w * factor};
        zero = fmaf(value.x + value.y, 0, zero);
        if (in_run[r] && first_column() + 8 * n < a_.size)
          *reinterpret_cast<float2*>(a_.out + static_cast<size_t>(head[r]) * a_.size + first_column() + 2 * t + 8 * n) =
              value;
      }
      if (in_run[r] && isnan(zero)) barriers().spoilt[warp_][lane_ / 4 + 8 * r] = true;
    }
  }

  // Last of all, and from a fresh index, so that it takes no registers from the products.
  SKERRY_DEVICE void repeat_spoilt_rows() const {
    const int thread = thread_index_here(), warp = thread / kWarpSize, lane = thread % kWarpSize;
    __syncwarp();
#pragma unroll 1
    for (uint32_t rows = __ballot_sync(kAllLanes, lane < 16 && barriers().spoilt[warp][lane % 16]); rows != 0;
         rows &= rows - 1) {
      const int row = first_row_ + (kParts > 1 ? warp % 4 : warp) * 16 + __ffs(rows) - 1;
      attend_one_row<kSize, kPlain>(a_, p_.queries, row / a_.group, kv_head_ * a_.group + row % a_.group,
                                    first_column(), lane);
    }
  }

  SKERRY_DEVICE void unmix(float4 (&sums)[kChunks]) const {
#pragma unroll
    for (int n = 0; n < kChunks; n += 4) {
      float4* s = &sums[n];
      float upper[] = {s[0].x, s[0].y, s[1].x, s[1].y, s[2].x, s[2].y, s[3].x, s[3].y};
      float lower[] = {s[0].z, s[0].w, s[1].z, s[1].w, s[2].z, s[2].w, s[3].z, s[3].w};
      unmix_values(upper, lane_), unmix_values(lower, lane_);
#pragma unroll
      for (int i = 0; i < 4; ++i) s[i] = {upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]};
    }
  }

  // Replaces each score by change(score, its row, the position of its key).
  template <class Change>
  static SKERRY_DEVICE void change_each(float4 (&scores)[kGroups], int first_key, Change change) {
#pragma unroll
    for (int n = 0; n < kGroups; ++n) {
      const int key = first_key + 8 * n;
      const float4 s = scores[n];
      scores[n] = {change(s.x, 0, key), change(s.y, 0, key + 1), change(s.z, 1, key), change(s.w, 1, key + 1)};
    }
  }

  SKERRY_DEVICE void bend(float4 (&scores)[kGroups], int first_key, const int (&position)[2],
                          const int (&head)[2]) const {
    const float slopes[] = {a_.slope_of(head[0] % a_.heads), a_.slope_of(head[1] % a_.heads)};
    change_each(scores, first_key,
                [&](float score, int r, int key) { return a_.bent_score(score, slopes[r], position[r] - key); });
  }

  SKERRY_DEVICE void mask(float4 (&scores)[kGroups], int first_key, const int (&position)[2], int token_offset) const {
    const int last[] = {last_visible(token_offset + position[0], position[0]),
                        last_visible(token_offset + position[1], position[1])};
    change_each(scores, first_key, [&](float score, int r, int key) {
      return key <= last[r] && key >= a_.first_visible(position[r]) ? score : -INFINITY;
    });
  }

  // Bit 4n + 2r + i says whether the mask hides from row r the thread's key i of group n.
  SKERRY_DEVICE uint32_t find_hidden(int first_key, const int (&position)[2], int token_offset, int end) const {
    uint32_t hidden = 0;
#pragma unroll 4
    for (int bit = 0; bit < 4 * kGroups; ++bit) {
      const int token = token_offset + (bit & 2 ? position[1] : position[0]), key = first_key + bit / 4 * 8 + bit % 2;
      hidden |= a_.hides(token, min(key, end - 1)) << bit;
    }
    return hidden;
  }

  static SKERRY_DEVICE void hide(float4 (&scores)[kGroups], uint32_t hidden) {
    change_each(scores, 0, [&](float score, int r, int key) {
      return hidden >> (key / 8 * 4 + 2 * r + key % 2) & 1 ? -INFINITY : score;
    });
  }

  // Turns a tile's scores into weights, and shrinks what was summed before to match the new maxima.
  SKERRY_DEVICE void softmax(const float4 (&scores)[kGroups], float (&top)[2], float (&total)[2],
                             float4 (&sums)[kChunks], uint4 (&weights)[kGroups / 2]) const {
    const float scale = bends() ? 1.0f : a_.score_scale;
    float largest[2] = {-INFINITY, -INFINITY}, shrink[2];
#pragma unroll
    for (const float4& s : scores) {
      largest[0] = fmaxf(largest[0], fmaxf(s.x, s.y));
      largest[1] = fmaxf(largest[1], fmaxf(s.z, s.w));
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float higher = fmaxf(top[r], warp_reduce<4>(largest[r], Max{}) * scale);
      shrink[r] = fast_exp2(top[r] - higher);
      top[r] = higher;
      total[r] *= shrink[r];
    }
    const auto pair = [&](int r, float a, float b) {
      a = fast_exp2(a * scale - top[r]);
      b = fast_exp2(b * scale - top[r]);
      total[r] += a + b;
      return pack_elements(kType, a, b);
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
  bool odd_tile_ = false;
};

}  // namespace skerry::cuda
