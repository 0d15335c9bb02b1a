// What the attention kernels share: a step's description, and the work on a head before it is used or stored.
#pragma once

#include <numbers>

#include "backends/cuda/attention/cache.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"

// For a large lambda, which would otherwise become a call that spills every register.
#define SKERRY_INLINE __attribute__((always_inline))

namespace skerry::cuda {

constexpr float kLog2E = std::numbers::log2e_v<float>;

// A warp has registers for this many columns of a head. Wider heads are taken in parts.
constexpr int kPartColumns = 256;
constexpr int part_columns(int padded_size) { return padded_size < kPartColumns ? padded_size : kPartColumns; }

// The heads of q, k or v.
struct Heads {
  const float* data;
  const float* norm_weight;  // or null
  float epsilon;
  int32_t token_stride;
};

struct Attention {
  enum Kind { kQueries, kKeys, kValues };

  Heads inputs[3];           // by Kind
  unsigned char* caches[2];  // of keys and values: a page is [kv heads, slots, padded size]
  const int32_t *positions, *sequences, *page_table;
  const float2* rope_table;  // these four may be null
  const int32_t* horizons;
  const float *sinks, *slopes;
  float* out;
  Type types[2];
  int32_t slot_bytes[2];
  int32_t tokens, heads, kv_heads, group, size;
  int32_t page_shift, table_width, window, rope_pairs;
  portable::Rope rope;
  float score_scale, cap;  // these and the slopes have log2(e) in them
  bool bends;              // there is a cap or ALiBi
  bool stores;             // there are k and v
  int8_t mask_shift;
  int32_t key_mixing, mask_width;  // the latter is 0 without a mask
  const float* mask;

  // Plain kernels leave out the code for everything else.
  bool is_plain() const { return types[0] == Type::F16 && types[1] == Type::F16 && !bends && mask_width == 0; }
  template <bool kPlain>
  SKERRY_DEVICE Type type(int which) const {
    return kPlain ? Type::F16 : types[which];
  }

  template <bool kPlain>
  SKERRY_DEVICE int mixing(int kind) const {
    return kPlain ? 1 : kind != kValues ? key_mixing : is_quantised(types[1]) ? kBlockColumns : 1;
  }

  // For a position that the token would otherwise see.
  SKERRY_DEVICE bool hides(int token, int position) const {
    return mask_width > 0 && __ldcg(mask + static_cast<size_t>(token) * mask_width + (position >> mask_shift)) == 0;
  }

  SKERRY_DEVICE float slope_of(int head) const { return slopes != nullptr ? slopes[head] : 0.0f; }

  // The hardware's tanh has too few digits.
  SKERRY_DEVICE float bent_score(float product, float slope, int distance) const {
    float score = product * score_scale;
    if (cap != 0) score = cap - 2 * cap * fast_reciprocal(fast_exp2(score * (2 * kLog2E / cap)) + 1);
    return score - slope * fabsf(static_cast<float>(distance));
  }

  SKERRY_DEVICE int first_visible(int position) const { return window > 0 ? max(0, position - window + 1) : 0; }
  SKERRY_DEVICE int last_visible(int token, int position) const {
    return horizons != nullptr && position >= 0 ? horizons[token] : position;
  }
  SKERRY_DEVICE int page_of(int sequence, int position) const {
    return page_table[static_cast<size_t>(sequence) * table_width + (position >> page_shift)];
  }

  // The first slot of the group that holds this position.
  SKERRY_DEVICE size_t slot_of(int page, int kv_head, int position) const {
    const uint32_t slot = position & ((1 << page_shift) - kGroupPositions);
    return (static_cast<size_t>(static_cast<uint32_t>(page * kv_heads + kv_head)) << page_shift) + slot;
  }

  // That group of keys (0) or values (1).
  SKERRY_DEVICE unsigned char* group_of(int which, int page, int kv_head, int position) const {
    return caches[which] + slot_of(page, kv_head, position) * static_cast<uint32_t>(slot_bytes[which]);
  }

  SKERRY_DEVICE bool same_run(int token, int other) const {
    return other >= 0 && other < tokens && (positions[other] >= 0) & (sequences[other] == sequences[token]);
  }

  // Whether a token is the only one of its sequence in the batch.
  SKERRY_DEVICE bool alone(int token) const { return !same_run(token, token - 1) & !same_run(token, token + 1); }
};

// The norm, rotation and mixing of one part of one token's heads of one kind. Lane l of a warp has elements l, l + 32
// and so on.
template <int kSize>
class HeadTransform {
 public:
  static constexpr int kColumns = part_columns(kSize), kParts = kSize / kColumns, kElements = kColumns / kWarpSize;

  struct Loaded {
    float own[kElements], partner[kElements];
  };

  SKERRY_DEVICE HeadTransform(const Attention& a, int kind, int token, int part, int lane)
      : size_(a.size),
        first_((kParts > 1 ? part * kColumns : 0) + lane),
        epsilon_(a.inputs[kind].epsilon),
        normed_(a.inputs[kind].norm_weight != nullptr) {
    const float* weights = a.inputs[kind].norm_weight;
    const int pairs = kind == Attention::kValues ? 0 : a.rope_pairs;
    const float2* angles = a.rope_table + token * pairs;
    const portable::Rope rope = a.rope;
#pragma unroll
    for (int n = 0; n < kElements; ++n) {
      const int i = element(n);
      const portable::Rope::Term term = rope.term(i, pairs);
      partners_[n] = i < 2 * pairs ? term.partner : i;
      signs_[n] = term.sign;
      angles_[n] = i < 2 * pairs ? __ldcg(angles + term.pair) : float2{1, 0};
      weights_[n] = normed_ ? float2{__ldcg(weights + i), __ldcg(weights + partners_[n])} : float2{1, 1};
    }
  }

  SKERRY_DEVICE Loaded load(const float* head) const {
    Loaded x;
#pragma unroll
    for (int n = 0; n < kElements; ++n)
      x.own[n] = load_relaxed(head + element(n)), x.partner[n] = load_relaxed(head + partners_[n]);
    return x;
  }

  // A lane's share of the squares of a head that has several parts.
  template <class Open>
  static SKERRY_DEVICE float wide_squares(const Attention& a, const float* head, int lane, Open open) {
    float x[kParts * kElements], squares = 0;
#pragma unroll
    for (int n = 0; n < kParts * kElements; ++n) x[n] = load_relaxed(head + min(n * kWarpSize + lane, a.size - 1));
#pragma unroll
    for (int n = 0; n < kParts * kElements; ++n) {
      const float value = open(x[n]);
      squares += n * kWarpSize + lane < a.size ? value * value : 0.0f;
    }
    return squares;
  }

  // Calls store(i, value) for each of the lane's elements. Those past the head's size are zeros. `squares` is from
  // wide_squares(), or else 0.
  template <class Store>
  SKERRY_DEVICE void apply(const Loaded& x, float squares, int mixing, Store store) const {
    float factor = 1;
    if (normed_) {
#pragma unroll
      for (int n = 0; kParts == 1 && n < kElements; ++n) squares += present(n) ? x.own[n] * x.own[n] : 0.0f;
      factor = rsqrtf(warp_reduce(squares, Sum{}) / static_cast<float>(size_) + epsilon_);
    }
    float values[kElements];
#pragma unroll
    for (int n = 0; n < kElements; ++n) {
      const float turned = partners_[n] == element(n) ? 0.0f : x.partner[n] * weights_[n].y * angles_[n].y * signs_[n];
      const float value = (x.own[n] * weights_[n].x * angles_[n].x + turned) * factor;
      values[n] = present(n) ? value : 0.0f;
    }
    if (mixing > 1) {
#pragma unroll
      for (float& value : values) value = mix_lanes<kWarpSize>(value, first_);
      portable::mix_groups(values, kElements, mixing / kWarpSize);
    }
#pragma unroll
    for (int n = 0; n < kElements; ++n) store(column(n), values[n]);
  }

 private:
  SKERRY_DEVICE int column(int n) const { return first_ + n * kWarpSize; }
  SKERRY_DEVICE bool present(int n) const { return column(n) < size_; }
  SKERRY_DEVICE int element(int n) const { return min(column(n), size_ - 1); }

  int size_, first_;
  float epsilon_;
  bool normed_;
  int partners_[kElements];
  float signs_[kElements];
  float2 angles_[kElements], weights_[kElements];
};

Attention attention_of(const AttentionStep& step, Lowering& lowering);

#pragma nv_exec_check_disable
template <int kLargest = 512, class Visitor>
__host__ SKERRY_DEVICE auto visit_head_size(int size, Visitor visitor) {
  if (padded_head_size(size) == 64) return visitor(std::integral_constant<int, 64>());
  if (padded_head_size(size) == 128) return visitor(std::integral_constant<int, 128>());
  if constexpr (kLargest > 256) {
    if (padded_head_size(size) == 256) return visitor(std::integral_constant<int, 256>());
  }
  return visitor(std::integral_constant<int, kLargest>());
}

// The running maximum of a row's scores starts here and not at -infinity, so that differences are never NaN.
constexpr float kNoScore = -1e30f;

}  // namespace skerry::cuda
