// What the attention kernels share: the cache's layout, and the work on a head before it is used or stored.
#pragma once

#include "backends/cuda/cache_layout.h"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"

namespace skerry::cuda {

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
  const float2* rope_table;  // or null
  const int32_t *positions, *sequences, *page_table;
  float* out;
  int32_t tokens, heads, kv_heads, group, size;
  int32_t page_shift, table_width, window, rope_pairs;
  portable::Rope rope;
  float score_scale;  // with log2(e) in it

  SKERRY_DEVICE int first_visible(int position) const { return window > 0 ? max(0, position - window + 1) : 0; }
  SKERRY_DEVICE int page_of(int sequence, int position) const {
    return __ldcg(page_table + static_cast<size_t>(sequence) * table_width + (position >> page_shift));
  }

  // In bytes, of the eight slots that hold this position.
  SKERRY_DEVICE size_t cache_offset(int page, int kv_head, int position, int padded_size) const {
    const uint32_t slot = position & ((1 << page_shift) - 8);
    return ((static_cast<size_t>(static_cast<uint32_t>(page * kv_heads + kv_head)) << page_shift) + slot) *
           (2 * padded_size);
  }

  SKERRY_DEVICE bool same_run(int token, int other) const {
    return other >= 0 && other < tokens && (positions[other] >= 0) & (sequences[other] == sequences[token]);
  }

  // Whether a token is the only one of its sequence in the batch.
  SKERRY_DEVICE bool alone(int token) const { return !same_run(token, token - 1) & !same_run(token, token + 1); }
};

// The norm and rotation of one token's heads of one kind. Lane l of a warp has elements l, l + 32 and so on.
template <int kSize>
class HeadTransform {
 public:
  static constexpr int kElements = kSize / kWarpSize;

  struct Loaded {
    float own[kElements], partner[kElements];
  };

  SKERRY_DEVICE HeadTransform(const Attention& a, int kind, int token)
      : size_(a.size), epsilon_(a.inputs[kind].epsilon), normed_(a.inputs[kind].norm_weight != nullptr) {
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

  // Calls store(i, value) for each of the lane's elements. Those past the head's size are zeros.
  template <class Store>
  SKERRY_DEVICE void apply(const Loaded& x, Store store) const {
    float factor = 1;
    if (normed_) {
      float squares = 0;
#pragma unroll
      for (int n = 0; n < kElements; ++n) squares += present(n) ? x.own[n] * x.own[n] : 0.0f;
      factor = rsqrtf(warp_reduce(squares, Sum{}) / static_cast<float>(size_) + epsilon_);
    }
#pragma unroll
    for (int n = 0; n < kElements; ++n) {
      const float turned = partners_[n] == element(n) ? 0.0f : x.partner[n] * weights_[n].y * angles_[n].y * signs_[n];
      const float value = (x.own[n] * weights_[n].x * angles_[n].x + turned) * factor;
      store(n * kWarpSize + lane_index(), __float2half_rn(present(n) ? value : 0.0f));
    }
  }

 private:
  SKERRY_DEVICE bool present(int n) const { return n * kWarpSize + lane_index() < size_; }
  SKERRY_DEVICE int element(int n) const { return min(n * kWarpSize + lane_index(), size_ - 1); }

  int size_;
  float epsilon_;
  bool normed_;
  int partners_[kElements];
  float signs_[kElements];
  float2 angles_[kElements], weights_[kElements];
};

// Where element i of a position lies among the eight slots that hold it.
template <int kSize>
SKERRY_DEVICE half& cached_element(unsigned char* slots, int position, uint32_t i) {
  return reinterpret_cast<half*>(slots + Atoms::by_rows(kSize).offset(position & 7, i / 8))[i % 8];
}

inline Attention attention_of(const AttentionStep& step, const Lowering& lowering) {
  require(step.k && !step.horizons && !step.sinks && step.logit_cap == 0 && step.max_bias == 0 &&
              step.q.shape[2] <= 256 && step.keys.type == Type::F16 && step.values.type == Type::F16,
          "this device has only plain attention over an f16 cache");
  const auto heads = [&](const Operand& x, const FusedNorm& norm) {
    return Heads{lowering.address<float>(x), lowering.address<float>(norm.weight), norm.epsilon,
                 static_cast<int32_t>(x.strides[0])};
  };
  Attention a{{heads(step.q, step.q_norm), heads(step.k, step.k_norm), heads(step.v, {})},
              {lowering.address<unsigned char>(step.keys), lowering.address<unsigned char>(step.values)}};
  a.rope_table = lowering.address<float2>(step.rope_table);
  a.positions = lowering.address<int32_t>(step.positions);
  a.sequences = lowering.address<int32_t>(step.sequences);
  a.page_table = lowering.address<int32_t>(step.page_table);
  a.out = lowering.address<float>(step.out);
  a.tokens = step.q.shape[0];
  a.heads = step.q.shape[1];
  a.kv_heads = step.k.shape[1];
  a.group = a.heads / a.kv_heads;
  a.size = step.q.shape[2];
  a.page_shift = __builtin_ctzll(step.keys.shape[2]);
  a.table_width = step.page_table.shape[1];
  a.window = step.window;
  a.rope_pairs = step.rope_table ? step.rope_table.shape[1] : 0;
  a.rope = step.rope;
  a.score_scale = step.scale * static_cast<float>(M_LOG2E);
  return a;
}

#pragma nv_exec_check_disable
template <class Visitor>
__host__ SKERRY_DEVICE auto visit_head_size(int size, Visitor visitor) {
  if (padded_head_size(size) == 64) return visitor(std::integral_constant<int, 64>());
  if (padded_head_size(size) == 128) return visitor(std::integral_constant<int, 128>());
  return visitor(std::integral_constant<int, kMaxHeadSize>());
}

// The running maximum of a row's scores starts here and not at -infinity, so that differences are never NaN.
constexpr float kNoScore = -1e30f;

}  // namespace skerry::cuda
