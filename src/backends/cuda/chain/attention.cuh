// A block's part of attention for single tokens: up to eight query heads that share a kv head, over a stretch of
// positions. Of a wide head it reads all of the keys, and one part of the values.
#pragma once

#include "backends/cuda/chain/shares.cuh"

namespace skerry::cuda {

template <int kSize>
struct AttentionArea {
  static constexpr int kHeads = TokenAttention::kBlockHeads;
  static constexpr int kColumns = part_columns(kSize);
  static constexpr uint32_t kFreshGroups = divide_up(longest_run(kSize), kGroupPositions);

  int32_t top[kHeads];  // as ordered integers
  float sinks[kHeads];
  float totals[kWorkers][kHeads];
  // Rows are padded against bank conflicts.
  // The workers' sums later start here, as [head][worker][column], for as many heads as are joined at once.
  struct __align__(16) {
    uint16_t q[kHeads][kSize + 8];
    unsigned char fresh[2][kFreshGroups][kGroupPositions * kSize * 2];  // the batch's own, as in a cache
  } in;

  // Padding keeps the heads that one store takes in different banks.
  static constexpr int kHeadFloats = kWorkers * kColumns + 4;
  static constexpr int bytes(int joined_heads) {
    return std::max(sizeof(AttentionArea), offsetof(AttentionArea, in) + joined_heads * kHeadFloats * sizeof(float));
  }
};

template <int kSize, bool kPlain>
class AttentionWorker {
 public:
  using Area = AttentionArea<kSize>;

  SKERRY_DEVICE AttentionWorker(const ChainStep& step, Worker& worker)
      : step_(step),
        p_(step.attention),
        a_(p_.a),
        s_(ChainShared::get().stretch),
        area_(*reinterpret_cast<Area*>(ChainShared::area())),
        worker_(worker) {}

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
    for (int i = thread_; i < size; i += kWorkerThreads) partials.send(partial(s_.split, 0) + i, 0.0f);
  }

 private:
  static constexpr int kPositions = piece_positions(kSize), kGroups = kPositions / kGroupPositions;
  static constexpr int kColumns = Area::kColumns, kParts = kSize / kColumns, kPartialSize = kColumns + 4;

  SKERRY_DEVICE unsigned char* fresh_group(int which, uint32_t position) const {
    return area_.in.fresh[which][position / kGroupPositions % Area::kFreshGroups];
  }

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
        const int mixing = a_.mixing<kPlain>(kind);
        transform.apply(
            receive(transform, head, receiver), squares, mixing, [&](int column, float value) SKERRY_INLINE {
              if (is_query) area_.in.q[task][column] = element_bits(a_.type<kPlain>(0), value);
              if (is_query) return;
              encode_block(a_.type<kPlain>(kv_task % 2), position, column, value, [&](int offset, uint16_t bits) {
                *reinterpret_cast<uint16_t*>(fresh_group(kv_task % 2, position) + offset) = bits;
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
      copy_position<kType, kColumns>(fresh_group(which, position) + part * kGroupBytes, piece + group * kGroupBytes,
                                     position, lane_);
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
        const auto sees = [&](int key) { return key >= begin && key < end && (kPlain || !a_.hides(s_.token, key)); };
        const bool first = sees(position), second = sees(position + 1);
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

  SKERRY_DEVICE void output(int head, int column, float4 sum, float total) const {
    column += part() * kColumns;
    const int index = (s_.token * a_.heads + s_.first_head + head) * a_.size + column;
    const float4 value = total == 0 ? float4{} : sum * (1 / total);
    if (column >= a_.size) return;
    Sender(step_.sent, worker_.runs).send(index, value);
    __stcg(reinterpret_cast<float4*>(a_.out + index), value);
  }

  SKERRY_DEVICE int partial(int split, int head) const {
    return ((s_.first_partial + split) * p_.partial_heads + head) * kPartialSize;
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
    for (int first = 0, end = 0; first < heads; first = end) {
      end = min(heads, first + p_.joined_heads);
      float* all = reinterpret_cast<float*>(&area_.in) - first * Area::kHeadFloats;
      if (first > 0) sync_first<kWorkerThreads>();
      if (worked && 2 * t >= first && 2 * t < end) {
        float* to = all + 2 * t * Area::kHeadFloats + worker_.index * kColumns + g;
#pragma unroll
        for (int m = 0; m < kColumns / 16; ++m) {
          to[16 * m] = sums_[m].x, to[16 * m + 8] = sums_[m].z;
          to[Area::kHeadFloats + 16 * m] = sums_[m].y, to[Area::kHeadFloats + 16 * m + 8] = sums_[m].w;
        }
      }
      sync_first<kWorkerThreads>();
      const int head = first + thread_ / (kColumns / 4), column = thread_ % (kColumns / 4) * 4;
      if (head >= end) continue;
      const auto* from = reinterpret_cast<const float4*>(all + head * Area::kHeadFloats + column);
      float4 sum{};
      float total = 0;
#pragma unroll 7
      for (int worker = 0; worker < kWorkers; ++worker) {
        sum = sum + (worker < active ? from[worker * (kColumns / 4)] : float4{});
        total += worker < active ? area_.totals[worker][head] : 0.0f;
      }
      if (a_.mixing<kPlain>(Attention::kValues) > 1) {
        float x[] = {sum.x, sum.y, sum.z, sum.w};
        unmix_values(x, lane_, kColumns > 64 ? kAllLanes : 0xffffu << (lane_ & 16));
        sum = {x[0], x[1], x[2], x[3]};
      }
      if (s_.splits == 1) {
        output(head, column, sum, total);
      } else {
        const Sender partials(p_.partials, worker_.runs);
        const int at = partial(s_.split, head);
        partials.send(at + column, sum);
        if (column == 0) partials.send(at + kColumns, float4{joined_top(head), total, 0, 0});
      }
    }
  }

  // All of an item's splits run at once, and share this out. A lane reads four columns of up to four splits, so a warp
  // takes the fewer columns the more splits there are.
  SKERRY_DEVICE void join_splits() const {
    constexpr int kEach = 4;
    static_assert(kMaxSplits <= 8 * kEach);
    Receiver receiver(p_.partials, worker_.runs);
    const int splits = s_.splits, shift = 32 - __clz((splits - 1) / kEach),
              first_split = (lane_ & ((1 << shift) - 1)) * kEach;
    const uint32_t elements = s_.heads * kColumns;
#pragma unroll 1
    for (int task = worker_.index * splits + s_.split; task * kWarpSize >> shift << 2 < elements;
         task += kWorkers * splits) {
      const uint32_t element = (task * kWarpSize + lane_) >> shift << 2, head = min(element, elements - 1) / kColumns,
                     column = element % kColumns;
      float4 sums[kEach], weights[kEach];  // a weight is the top and the total
      do {
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          const auto* from =
              reinterpret_cast<const float4*>(p_.partials.values + partial(min(first_split + i, splits - 1), head));
          sums[i] = load_relaxed(from + column / 4), weights[i] = load_relaxed(from + kColumns / 4);
        }
#pragma unroll
        for (int i = 0; i < kEach; ++i)
          sums[i] = receiver.open(sums[i]), weights[i] = {receiver.open(weights[i].x), receiver.open(weights[i].y)};
      } while (receiver.must_retry());

      float top = fmaxf(fmaxf(weights[0].x, weights[1].x), fmaxf(weights[2].x, weights[3].x));
      for (int distance = 1; distance < 1 << shift; distance *= 2)
        top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
      float4 sum{};
      float total = 0;
#pragma unroll
      for (int i = 0; i < kEach && first_split + i < splits; ++i) {
        const float shrink = fast_exp2(weights[i].x - top);
        sum = sum + sums[i] * shrink, total += weights[i].y * shrink;
      }
      for (int distance = 1; distance < 1 << shift; distance *= 2) {
        const auto across = [&](float value) { return value + __shfl_xor_sync(kAllLanes, value, distance); };
        sum = apply(across, sum), total = across(total);
      }
      if (first_split == 0 && element < elements) output(head, column, sum, total);
    }
  }

  const ChainStep& step_;
  const TokenAttention& p_;
  const Attention& a_;
  const Stretch& s_;
  Area& area_;
  Worker& worker_;
  const uint32_t thread_ = thread_index_here(), lane_ = thread_ % kWarpSize;
  float top_ = kNoScore, total_ = 0;  // of head g
  float4 sums_[kColumns / 16] = {};   // elements 16m + g and 16m + g + 8, of heads 2t and 2t + 1
};

}  // namespace skerry::cuda
