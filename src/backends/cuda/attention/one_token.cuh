// Attention for one token at a time, which is bound by reading the cache. A block takes up to eight query heads that
// share a kv head, over a stretch of positions. Its warps read 16 positions at a time straight into fragments.
#pragma once

#include <algorithm>

#include "backends/cuda/attention/problem.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "base/math.h"

namespace skerry::cuda {

constexpr int kBlockHeads = 8, kWarpPositions = 16;

struct TokenAttention {
  Attention a;
  float* partials;     // [slots, kBlockHeads, size + 2]: sums of values, the top score and the total weight
  uint32_t* counters;  // one for each item
  int32_t head_blocks, max_splits;

  // An item is a token and a block of heads. A slot is one of an item's splits.
  constexpr int items() const { return a.tokens * a.kv_heads * head_blocks; }
  constexpr int slots() const { return items() * max_splits; }
};

inline TokenAttention token_attention_of(const AttentionStep& step, int splits_of_a_kv_head, Lowering& lowering) {
  TokenAttention p{.a = attention_of(step, lowering), .counters = lowering.counters()};
  p.head_blocks = divide_up(p.a.heads / p.a.kv_heads, kBlockHeads);
  p.max_splits = p.items() >= Context::kCounters ? 1 : std::clamp(splits_of_a_kv_head / p.head_blocks, 1, kWarpSize);
  p.partials =
      lowering.workspace<float>(p.max_splits > 1 ? static_cast<size_t>(p.slots()) * kBlockHeads * (p.a.size + 2) : 0);
  return p;
}

template <int kWarps>
struct TokenAttentionShared {
  half q[kBlockHeads][kMaxHeadSize + 32];  // padded against bank conflicts
  float top[kWarps][kBlockHeads], total[kWarps][kBlockHeads];
  bool last_split;
  __align__(16) float sums[kBlockHeads][kWarps][kSlabColumns];  // only the heads in use need memory
};

// One slot's work, for the block's first kWarps warps.
template <int kSize, int kWarps>
class TokenAttender {
 public:
  using Shared = TokenAttentionShared<kWarps>;

  // Reads only what the host wrote, so it may run before the previous step has finished.
  SKERRY_DEVICE TokenAttender(const TokenAttention& p, Shared& shared, int slot) : p_(p), a_(p.a), shared_(shared) {
    item_ = slot / p.max_splits;
    split_ = slot % p.max_splits;
    token_ = item_ / (a_.kv_heads * p.head_blocks);
    kv_head_ = item_ / p.head_blocks % a_.kv_heads;
    const int in_group = item_ % p.head_blocks * kBlockHeads;
    first_head_ = kv_head_ * a_.group() + in_group;
    heads_ = min(kBlockHeads, a_.group() - in_group);
    position_ = a_.positions[token_];
    sequence_ = a_.sequences[token_];

    // Joining splits costs about as much as two rounds of the warps.
    const int first = a_.first_visible(position_), start = first / kWarpPositions * kWarpPositions;
    const int rounds = divide_up(position_ + 1 - start, kRoundPositions),
              wanted = rounds <= 2 ? 1 : min(rounds, p.max_splits);
    const int length = max(kWarpPositions, round_up(divide_up(position_ + 1 - start, wanted), kWarpPositions));
    splits_ = max(1, divide_up(position_ + 1 - start, length));
    own_ = start + split_ * length + warp_ * kWarpPositions;
    begin_ = max(first, start + split_ * length);
    end_ = min(position_ + 1, start + (split_ + 1) * length);
    page_ = page_if_wanted(own_);
    next_page_ = page_if_wanted(own_ + kRoundPositions);
  }

  SKERRY_DEVICE int token() const { return token_; }
  SKERRY_DEVICE bool has_work() const { return split_ < splits_; }
  SKERRY_DEVICE bool is_padding() const { return position_ < 0; }

  SKERRY_DEVICE void prefetch() const {
    if (own_ < end_) prefetch(a_.cache_offset(page_, kv_head_, own_));
  }

  // With kStore, it first stores the batch's keys and values that lie in its own stretch. Blocks that share them write
  // the same bits, and none has to wait for another.
  template <bool kStore>
  SKERRY_DEVICE void run() {
    for (int i = threadIdx.x; i < kBlockHeads * (kSize - a_.size); i += kThreads)
      shared_.q[i % kBlockHeads][a_.size + i / kBlockHeads] = half{};
    for (int task = warp_; task < heads_ + (kStore ? 2 * (token_ + 1) : 0); task += kWarps) {
      const int back = (task - heads_) / 2, position = position_ - back;
      const bool is_query = task < heads_, is_key = (task - heads_) % 2 == 0;
      half* to = shared_.q[task % kBlockHeads];
      if (!is_query) {
        if (position < begin_ || position >= end_ || (back > 0 && !a_.same_run(token_, token_ - back))) continue;
        to = (is_key ? a_.keys : a_.values) + a_.cache_offset(a_.page_of(sequence_, position), kv_head_, position);
      }
      a_.prepare_head<kSize>(is_query ? a_.q
                             : is_key ? a_.k
                                      : a_.v,
                             is_query || is_key, is_query ? token_ : token_ - back,
                             is_query ? first_head_ + task : kv_head_, to);
    }
    sync_first<kThreads>();
    // Registers hold too little to keep memory busy, so each round brings the next one's positions into L2.
    size_t offset = a_.cache_offset(page_, kv_head_, own_);
    for (int position = own_; position < end_; position += kRoundPositions) {
      const size_t next = a_.cache_offset(next_page_, kv_head_, position + kRoundPositions);
      if (position + kRoundPositions < end_) prefetch(next);
      next_page_ = page_if_wanted(position + 2 * kRoundPositions);
      attend(position, offset);
      offset = next;
    }
    join_warps();
    if (splits_ > 1) join_splits();
  }

 private:
  static constexpr int kThreads = kWarps * kWarpSize, kRoundPositions = kWarps * kWarpPositions;
  static constexpr int kSlabs = kSize / kSlabColumns;

  SKERRY_DEVICE bool visible(int position) const { return position >= begin_ && position < end_; }

  SKERRY_DEVICE int page_if_wanted(int position) const { return position < end_ ? a_.page_of(sequence_, position) : 0; }

  SKERRY_DEVICE void prefetch(size_t offset) const {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int at = (slab * kWarpPositions + lane_ / 2) * kSlabColumns;
      if (at < kWarpPositions * a_.size) prefetch_to_l2((lane_ % 2 == 0 ? a_.keys : a_.values) + offset + at);
    }
  }

  // Scores are Q * K^T, whose sums lie just as P must for V^T * P. Both products take the head's elements in whatever
  // order 16-byte loads give them.
  SKERRY_DEVICE void attend(int position, size_t offset) {
    const int g = lane_ / 4, t = lane_ % 4, size = a_.size;
    const int rows[] = {2 * t, 2 * t + 1, 2 * t + 8, 2 * t + 9};
    const auto load = [&](const half* cache, int row, int column) {
      const bool wanted = visible(position + row) && column < size;
      return wanted ? __ldcg(reinterpret_cast<const uint4*>(cache + offset + row * size + column)) : uint4{};
    };

    float4 scores[2] = {};
#pragma unroll
    for (int column = 0; column < kSize; column += 32) {
      const uint4 q = *reinterpret_cast<const uint4*>(&shared_.q[min(g, heads_ - 1)][column + 8 * t]);
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const uint4 k = load(a_.keys, g + 8 * n, column + 8 * t);
        mma(scores[n], {q.x, 0, q.y, 0}, k.x, k.y);
        mma(scores[n], {q.z, 0, q.w, 0}, k.z, k.w);
      }
    }

    float weights[] = {scores[0].x, scores[0].y, scores[1].x, scores[1].y}, top = top_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weights[i] = visible(position + rows[i]) ? weights[i] * a_.score_scale : -INFINITY;
      top = fmaxf(top, weights[i]);
    }
    top = warp_reduce<4>(top, Max{});
    const float shrink = fast_exp2(top_ - top);
    top_ = top;
    total_ *= shrink;
#pragma unroll
    for (float& weight : weights) total_ += weight = fast_exp2(weight - top);

    const float even = __shfl_sync(kAllLanes, shrink, 8 * t), odd = __shfl_sync(kAllLanes, shrink, 8 * t + 4);
    const uint32_t p0 = pack_halves(weights[0], weights[1]), p1 = pack_halves(weights[2], weights[3]);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      uint4 v[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) v[i] = load(a_.values, rows[i], slab * kSlabColumns + 8 * g);
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        const auto word = [&](int i) { return m == 0 ? v[i].x : m == 1 ? v[i].y : m == 2 ? v[i].z : v[i].w; };
        float4& sums = sums_[slab][m];
        sums = {sums.x * even, sums.y * odd, sums.z * even, sums.w * odd};
        mma(sums,
            {__byte_perm(word(0), word(1), 0x5410), __byte_perm(word(0), word(1), 0x7632),
             __byte_perm(word(2), word(3), 0x5410), __byte_perm(word(2), word(3), 0x7632)},
            p0, p1);
      }
    }
  }

  SKERRY_DEVICE float* output(int head) const {
    return a_.out + (static_cast<size_t>(token_) * a_.heads + first_head_ + head) * a_.size;
  }
  SKERRY_DEVICE float* partial(int split, int head) const {
    return p_.partials + (static_cast<size_t>(item_ * p_.max_splits + split) * kBlockHeads + head) * (a_.size + 2);
  }

  // A slab at a time, to need little shared memory. Each head's weights are worked out by a warp, a lane to a weight.
  SKERRY_DEVICE void join_warps() {
    const int g = lane_ / 4, t = lane_ % 4;
    shared_.top[warp_][g] = top_;
    shared_.total[warp_][g] = warp_reduce<4>(total_, Sum{});
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int m = 0; m < 4; m += 2) {
        const float4 a = sums_[slab][m], b = sums_[slab][m + 1];
        if (2 * t < heads_)
          *reinterpret_cast<float4*>(&shared_.sums[2 * t][warp_][8 * g + 2 * m]) = {a.x, a.z, b.x, b.z};
        if (2 * t + 1 < heads_)
          *reinterpret_cast<float4*>(&shared_.sums[2 * t + 1][warp_][8 * g + 2 * m]) = {a.y, a.w, b.y, b.w};
      }
      sync_first<kThreads>();
      for (int head = warp_; head < heads_; head += kWarps) {
        const int w = min(lane_, kWarps - 1), column = slab * kSlabColumns + 2 * lane_;
        const Joined joined(lane_ < kWarps, shared_.top[w][head], shared_.total[w][head]);
        const float2 sum = joined.template add<kWarps>(
            kWarps, [&](int i) { return reinterpret_cast<float2*>(shared_.sums[head][i])[lane_]; });
        if (splits_ == 1) {
          if (column < a_.size) *reinterpret_cast<float2*>(output(head) + column) = joined.normalised(sum);
        } else {
          if (column < a_.size) *reinterpret_cast<float2*>(partial(split_, head) + column) = sum;
          if (column == 0) *reinterpret_cast<float2*>(partial(split_, head) + a_.size) = {joined.top, joined.total};
        }
      }
      sync_first<kThreads>();
    }
  }

  // Whichever split ends last joins them all, in their own order.
  SKERRY_DEVICE void join_splits() {
    if (threadIdx.x == 0) {
      shared_.last_split = add_acquire_release(p_.counters + item_) == splits_ - 1;
      if (shared_.last_split) p_.counters[item_] = 0;
    }
    sync_first<kThreads>();
    if (!shared_.last_split) return;
    for (int task = warp_; task < heads_ * kSlabs; task += kWarps) {
      const int head = task / kSlabs, column = min(task % kSlabs * kSlabColumns + 2 * lane_, a_.size - 2);
      const auto read = [&](int split, int at) {
        return __ldcg(reinterpret_cast<const float2*>(partial(split, head) + at));
      };
      const float2 own = read(min(lane_, splits_ - 1), a_.size);
      float2 sums[kWarpSize];
#pragma unroll
      for (int i = 0; i < kWarpSize; ++i) sums[i] = i < splits_ ? read(i, column) : float2{};
      const Joined joined(lane_ < splits_, own.x, own.y);
      *reinterpret_cast<float2*>(output(head) + column) =
          joined.normalised(joined.template add<kWarpSize>(splits_, [&](int i) { return sums[i]; }));
    }
  }

  // Softmax statistics of several pieces, one in each lane, brought to a common maximum.
  struct Joined {
    float top, total, weight;

    SKERRY_DEVICE Joined(bool present, float own_top, float own_total) {
      top = warp_reduce(own_top, Max{});
      weight = present ? fast_exp2(own_top - top) : 0.0f;
      total = warp_reduce(weight * own_total, Sum{});
    }

    template <int kMost, class Read>
    SKERRY_DEVICE float2 add(int count, Read read) const {
      float2 sum{};
#pragma unroll
      for (int i = 0; i < kMost; ++i) {
        if (i >= count) break;
        const float w = __shfl_sync(kAllLanes, weight, i);
        const float2 piece = read(i);
        sum = {sum.x + w * piece.x, sum.y + w * piece.y};
      }
      return sum;
    }

    SKERRY_DEVICE float2 normalised(float2 sum) const {
      return total == 0 ? float2{} : float2{sum.x / total, sum.y / total};
    }
  };

  const TokenAttention& p_;
  const Attention& a_;
  Shared& shared_;
  const int warp_ = warp_index(), lane_ = lane_index();
  int item_, split_, splits_, token_, kv_head_, first_head_, heads_, position_, sequence_;
  int begin_, end_;                   // the block's positions
  int own_, page_, next_page_;        // the warp's first position, its page, and the page of the round to come
  float top_ = kNoScore, total_ = 0;  // of head g
  float4 sums_[kSlabs][4] = {};       // elements 8g + 2m and the next, of heads 2t and 2t + 1
};

}  // namespace skerry::cuda
