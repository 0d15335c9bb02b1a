// A block's part of attention for single tokens: up to eight query heads that share a kv head, over a stretch of
// positions. Of a wide head it reads all of the keys, and one part of the values.
#pragma once

#include "backends/cuda/chain/shares.cuh"

namespace skerry::cuda {

template <int kSize>
struct AttentionArea {
  static constexpr int kHeads = TokenAttention::kBlockHeads;
  static constexpr int kColumns = part_columns(kSize), kJoinedHeads = 512 / kColumns;  // at once

  int32_t top[kHeads];  // as ordered integers
  float sinks[kHeads];
  float totals[kWorkers][kHeads];
  // Rows are padded against bank conflicts.
  union __align__(16) {
    struct {
      uint16_t q[kHeads][kSize + 8];
      unsigned char fresh[2][kGroupPositions * kSize * 2];  // the batch's own keys and values, each a group of a cache
    } in;
    float sums[kWorkers][kJoinedHeads][kColumns + 4];
  };
};

template <int kSize, bool kPlain>
class AttentionWorker {
 public:
  using Area = AttentionArea<kSize>;

  SKERRY_DEVICE AttentionWorker(const ChainStep& step, Worker& worker, int slot)
      : step_(step),
        p_(step.attention),
        a_(p_.a),
        s_(ChainShared::get().stretch),
        area_(*reinterpret_cast<Area*>(ChainShared::area())),
        worker_(worker),
        slot_(slot) {}

  SKERRY_DEVICE void run() {
    if (s_.split < s_.splits) {
      prepare();
      worker_.get_under_way();
      start_with_sink();
      attend();
      join_workers();
    }
    if (s_.split < s_.splits && s_.splits > 1) return join_splits();
    // A mailbox is written whole each time.
    const Sender partials(p_.partials, worker_.runs);
    const int size = p_.max_splits > 1 ? p_.partial_heads * kPartialSize : 0;
    for (int i = thread_; i < size; i += kWorkerThreads) partials.send(slot_ * size + i, 0.0f);
  }

 private:
  static constexpr int kPositions = piece_positions(kSize), kGroups = kPositions / kGroupPositions;
  static constexpr int kColumns = Area::kColumns, kParts = kSize / kColumns, kPartialSize = kColumns + 2;
  static_assert(kChainTokens <= kGroupPositions);

  SKERRY_DEVICE int part() const { return kParts > 1 ? s_.part : 0; }
  SKERRY_DEVICE int own_head() const { return s_.first_head + min(static_cast<int>(lane_ / 4), s_.heads - 1); }

  // Flipping the magnitude of negative floats orders their bits as integers. It is its own inverse.
  static SKERRY_DEVICE int32_t flip(int32_t bits) { return bits ^ (bits >> 31 & 0x7fffffff); }
  SKERRY_DEVICE float joined_top(int head) const { return __int_as_float(flip(area_.top[head])); }

  SKERRY_DEVICE void start_with_sink() {
    if (a_.sinks == nullptr || worker_.index + s_.split > 0) return;
    top_ = area_.sinks[lane_ / 4];
    total_ = lane_ % 4 == 0 ? 1 : 0;
  }

  static SKERRY_DEVICE auto receive(const HeadTransform<kSize>& transform, const float* head, Receiver& receiver) {
    typename HeadTransform<kSize>::Loaded x;
    do {
      x = transform.load(head);
#pragma unroll
      for (int n = 0; n < kColumns / kWarpSize; ++n)
        x.own[n] = receiver.open(x.own[n]), x.partner[n] = receiver.open(x.partner[n]);
    } while (receiver.must_retry());
    return x;
  }

  // A warp for each query head, and for the key and the value of each fresh position in the stretch.
  SKERRY_DEVICE void prepare() const {
    if (thread_ < Area::kHeads) area_.top[thread_] = flip(__float_as_int(kNoScore));
    if (a_.sinks != nullptr && worker_.index == kWorkers - 1)
      area_.sinks[lane_ / 4] = fmaxf(__ldcg(a_.sinks + own_head()) * kLog2E, kNoScore);
    const int first_fresh = max(s_.fresh, s_.begin), tasks = s_.heads + 2 * max(0, s_.end - first_fresh);
    Receiver receiver(step_.received, worker_.runs);
#pragma unroll 1
    for (int task = worker_.index; task < tasks; task += kWorkers) {
      const uint32_t kv_task = task - s_.heads;
      const bool is_query = task < s_.heads;
      const int kind = is_query ? Attention::kQueries : Attention::kKeys + kv_task % 2;
      const int position = is_query ? s_.position : first_fresh + kv_task / 2,
                token = s_.token + position - s_.position;
      const float* head = a_.inputs[kind].data + static_cast<size_t>(token) * a_.inputs[kind].token_stride +
                          (is_query ? s_.first_head + task : s_.kv_head) * a_.size;
      // Each token's first block of heads stores it.
      const bool stores = !is_query && position == s_.position && s_.first_head == s_.kv_head * a_.group && part() == 0;
      unsigned char* group = a_.group_of(kv_task % 2, s_.page, s_.kv_head, position);

      float squares = 0;
      if constexpr (kParts > 1) {
        do {
          squares = HeadTransform<kSize>::wide_squares(a_, head, lane_, [&](float x) { return receiver.open(x); });
        } while (receiver.must_retry());
      }
#pragma unroll 1
      for (int i = 0; i < kParts; ++i) {
        const HeadTransform<kSize> transform(a_, kind, token, i, lane_);
        transform.apply(receive(transform, head, receiver), squares, [&](int column, float value) SKERRY_INLINE {
          if (is_query) area_.in.q[task][column] = element_bits(a_.type<kPlain>(0), value);
          if (is_query) return;
          encode_block(a_.type<kPlain>(kv_task % 2), position, column, value, [&](int offset, uint16_t bits) {
            *reinterpret_cast<uint16_t*>(area_.in.fresh[kv_task % 2] + offset) = bits;
            if (stores) *reinterpret_cast<uint16_t*>(group + offset) = bits;
          });
        });
      }
    }
  }

  // The next piece of keys or values, with any fresh positions put in.
  template <Type kType>
  SKERRY_DEVICE const unsigned char* take(int which, int part, int start, int first_fresh, int end) const {
    constexpr int kGroupBytes = kGroupPositions * cached_bytes(kType, kColumns);
    unsigned char* piece = worker_.take(kGroups * kGroupBytes);
#pragma unroll 1
    for (int position = max(start, first_fresh); position < min(start + kPositions, end); ++position) {
      const uint32_t group = static_cast<uint32_t>(position - start) / kGroupPositions;
      copy_position<kType, kColumns>(area_.in.fresh[which] + part * kGroupBytes, piece + group * kGroupBytes, position,
                                     lane_);
    }
    __syncwarp();
    return piece;
  }

  template <Type kType>
  SKERRY_DEVICE void add_scores(const unsigned char* keys, uint32_t q, float4 (&scores)[kGroups][2]) const {
#pragma unroll
    for (int column = 0; column < kColumns; column += kBlockColumns) {
      const uint4 queries = load_matrices<false>(q + 2 * column);
#pragma unroll
      for (int n = 0; n < kGroups; ++n) {
        const uint4 k = load_block<kType, kColumns, false>(keys, n, column, lane_);
        mma<ElementOf<kType>>(scores[n][0], {queries.x, 0, queries.y, 0}, k.x, k.y);
        mma<ElementOf<kType>>(scores[n][1], {queries.z, 0, queries.w, 0}, k.z, k.w);
      }
    }
  }

  // A slot that is not seen may hold NaN, which a weight of zero does not hide.
  template <Type kType>
  SKERRY_DEVICE void add_values(const unsigned char* values, const uint32_t (&p)[2], const uint32_t (&seen)[kGroups]) {
#pragma unroll
    for (int column = 0; column < kColumns; column += kBlockColumns) {
      uint4 v[2] = {};
#pragma unroll
      for (int n = 0; n < kGroups; ++n) {
        const uint4 all = load_block<kType, kColumns, true>(values, n, column, lane_);
        v[n] = {all.x & seen[n], all.y & seen[n], all.z & seen[n], all.w & seen[n]};
      }
      mma<ElementOf<kType>>(sums_[column / 16], {v[0].x, v[0].y, v[1].x, v[1].y}, p[0], p[1]);
      mma<ElementOf<kType>>(sums_[column / 16 + 1], {v[0].z, v[0].w, v[1].z, v[1].w}, p[0], p[1]);
    }
  }

  // Scores are Q * K^T, whose sums lie just as P must for V^T * P.
  SKERRY_DEVICE void attend() {
    const int begin = s_.begin, end = s_.end, first_fresh = max(s_.fresh, begin), t = lane_ % 4;
    const uint32_t q = shared_address(&area_.in.q[min(lane_ % 8, s_.heads - 1)][lane_ / 8 * 8]);
    const float scale = a_.score_scale, slope = kPlain ? 0 : a_.slope_of(own_head());
#pragma unroll 1
    for (int start = s_.start + worker_.index * kPositions; start < end; start += kWorkers * kPositions) {
      float4 scores[kGroups][2] = {};
#pragma unroll 1
      for (int i = 0; i < kParts; ++i) {
        visit_cache_type(a_.type<kPlain>(0), [&](auto type) SKERRY_INLINE {
          add_scores<type()>(take<type()>(0, i, start, first_fresh, end), q + i * kColumns * 2, scores);
        });
        worker_.release();
      }

      float2 weights[kGroups];
      uint32_t seen[kGroups], p[2] = {};
      float top = top_;
#pragma unroll
      for (int n = 0; n < kGroups; ++n) {
        const int position = start + 8 * n + 2 * t;
        const bool first = position >= begin && position < end, second = position + 1 >= begin && position + 1 < end;
        const auto score = [&](float product, int key) {
          return !kPlain && a_.bends ? a_.bent_score(product, slope, s_.position - key) : product * scale;
        };
        weights[n] = {first ? score(scores[n][0].x + scores[n][1].x, position) : -INFINITY,
                      second ? score(scores[n][0].y + scores[n][1].y, position + 1) : -INFINITY};
        seen[n] = (first ? 0xffff : 0) | (second ? 0xffff0000 : 0);
        top = fmaxf(top, fmaxf(weights[n].x, weights[n].y));
      }
      shrink_to(warp_reduce<4>(top, Max{}));
#pragma unroll
      for (int n = 0; n < kGroups; ++n) {
        const float first = fast_exp2(weights[n].x - top_), second = fast_exp2(weights[n].y - top_);
        total_ += first + second;
        p[n] = pack_elements(a_.type<kPlain>(1), first, second);
      }

      visit_cache_type(a_.type<kPlain>(1), [&](auto type) SKERRY_INLINE {
        add_values<type()>(take<type()>(1, part(), start, first_fresh, end), p, seen);
      });
      worker_.release();
    }
  }

  SKERRY_DEVICE void shrink_to(float top) {
    const float shrink = fast_exp2(top_ - top);
    top_ = top;
    total_ *= shrink;
    const float even = __shfl_sync(kAllLanes, shrink, lane_ % 4 * 8),
                odd = __shfl_sync(kAllLanes, shrink, lane_ % 4 * 8 + 4);
#pragma unroll
    for (float4& sums : sums_) sums = sums * float4{even, odd, even, odd};
  }

  SKERRY_DEVICE void output(int head, int column, float sum, float total) const {
    column += part() * kColumns;
    const int index = (s_.token * a_.heads + s_.first_head + head) * a_.size + column;
    const float value = total == 0 ? 0.0f : sum / total;
    if (column >= a_.size) return;
    Sender(step_.sent, worker_.runs).send(index, value);
    __stcg(a_.out + index, value);
  }

  SKERRY_DEVICE int partial(int split, int head) const {
    return ((slot_ - s_.split + split) * p_.partial_heads + head) * kPartialSize;
  }

  SKERRY_DEVICE void join_workers() {
    const int g = lane_ / 4, t = lane_ % 4,
              active = min(kWorkers,
                           static_cast<int>(static_cast<uint32_t>(s_.end - s_.start + kPositions - 1) / kPositions));
    const bool worked = worker_.index < active;
    if (worked && t == 0) atomicMax(&area_.top[g], flip(__float_as_int(top_)));
    sync_first<kWorkerThreads>();
    if (worked) {
      shrink_to(joined_top(g));
      area_.totals[worker_.index][g] = warp_reduce<4>(total_, Sum{});
    }
    const int heads = s_.splits > 1 ? p_.partial_heads : s_.heads;
#pragma unroll 1
    for (int first = 0; first < heads; first += Area::kJoinedHeads) {
      if (first > 0) sync_first<kWorkerThreads>();
      if (worked && 2 * t >= first && 2 * t < first + Area::kJoinedHeads) {
        float* to = &area_.sums[worker_.index][2 * t - first][g];
#pragma unroll
        for (int m = 0; m < kColumns / 16; ++m) {
          to[16 * m] = sums_[m].x, to[16 * m + 8] = sums_[m].z;
          to[kColumns + 4 + 16 * m] = sums_[m].y, to[kColumns + 4 + 16 * m + 8] = sums_[m].w;
        }
      }
      sync_first<kWorkerThreads>();
      const int own = thread_ / (kColumns / 2), head = first + own, column = thread_ % (kColumns / 2) * 2;
      if (own >= Area::kJoinedHeads || head >= heads) continue;
      float2 sum{};
      float total = 0;
#pragma unroll
      for (int worker = 0; worker < kWorkers; ++worker) {
        const float2 more =
            worker < active ? *reinterpret_cast<const float2*>(&area_.sums[worker][own][column]) : float2{};
        sum = {sum.x + more.x, sum.y + more.y};
        total += worker < active ? area_.totals[worker][head] : 0.0f;
      }
      if (s_.splits == 1) {
        output(head, column, sum.x, total), output(head, column + 1, sum.y, total);
      } else {
        const Sender partials(p_.partials, worker_.runs);
        const int at = partial(s_.split, head);
        partials.send(at + column, sum.x), partials.send(at + column + 1, sum.y);
        if (column == 0) partials.send(at + kColumns, joined_top(head)), partials.send(at + kColumns + 1, total);
      }
    }
  }

  // All of an item's splits run at once, and share this out. A lane reads two columns of up to four splits, so a warp
  // takes the fewer columns the more splits there are.
  SKERRY_DEVICE void join_splits() const {
    constexpr int kEach = 4;
    static_assert(kMaxSplits <= 8 * kEach);
    Receiver receiver(p_.partials, worker_.runs);
    const int splits = s_.splits, shift = 32 - __clz((splits - 1) / kEach),
              first_split = (lane_ & ((1 << shift) - 1)) * kEach;
    const auto across_splits = [&](float value, auto combine) {
      for (int distance = 1; distance < 1 << shift; distance *= 2)
        value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
      return value;
    };
#pragma unroll 1
    for (int task = worker_.index * splits + s_.split; task < s_.heads * (kColumns / 64) << shift;
         task += kWorkers * splits) {
      const uint32_t element = (task * kWarpSize + lane_) >> shift << 1, head = element / kColumns,
                     column = element % kColumns;
      float4 pieces[kEach];  // two sums, the top and the total
      do {
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          const float* from = p_.partials.values + partial(min(first_split + i, splits - 1), head);
          pieces[i] = {load_relaxed(from + column), load_relaxed(from + column + 1), load_relaxed(from + kColumns),
                       load_relaxed(from + kColumns + 1)};
        }
#pragma unroll
        for (float4& piece : pieces) piece = receiver.open(piece);
      } while (receiver.must_retry());

      const float top = across_splits(fmaxf(fmaxf(pieces[0].z, pieces[1].z), fmaxf(pieces[2].z, pieces[3].z)), Max{});
      float4 sum{};
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        sum = sum + (first_split + i < splits ? pieces[i] * fast_exp2(pieces[i].z - top) : float4{});
      sum = {across_splits(sum.x, Sum{}), across_splits(sum.y, Sum{}), 0, across_splits(sum.w, Sum{})};
      if (first_split == 0) output(head, column, sum.x, sum.w), output(head, column + 1, sum.y, sum.w);
    }
  }

  const ChainStep& step_;
  const TokenAttention& p_;
  const Attention& a_;
  const Stretch& s_;
  Area& area_;
  Worker& worker_;
  const int slot_;
  const uint32_t thread_ = thread_index_here(), lane_ = thread_ % kWarpSize;
  float top_ = kNoScore, total_ = 0;  // of head g
  float4 sums_[kColumns / 16] = {};   // elements 16m + g and 16m + g + 8, of heads 2t and 2t + 1
};

}  // namespace skerry::cuda
