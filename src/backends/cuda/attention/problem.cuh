// What the attention kernels share: the cache's layout, and the work on a head before it is used or stored.
#pragma once

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"

namespace skerry::cuda {

constexpr int kMaxHeadSize = 256;

// The heads of q, k or v.
struct Heads {
  const float* data;
  const float* norm_weight;  // or null
  float epsilon;
  int32_t token_stride;
};

struct Attention {
  Heads q, k, v;
  const float2* rope_table;  // or null
  const int32_t *positions, *sequences, *page_table;
  half *keys, *values;  // a page is [kv heads, slots, size]
  float* out;
  int32_t tokens, heads, kv_heads, size;
  int32_t page_shift, table_width, window, rope_pairs;
  portable::Rope rope;
  float score_scale;  // with log2(e) in it

  SKERRY_DEVICE int group() const { return heads / kv_heads; }
  SKERRY_DEVICE int first_visible(int position) const { return window > 0 ? max(0, position - window + 1) : 0; }
  SKERRY_DEVICE int page_of(int sequence, int position) const {
    return page_table[static_cast<size_t>(sequence) * table_width + (position >> page_shift)];
  }

  SKERRY_DEVICE size_t cache_offset(int page, int kv_head, int position) const {
    return ((static_cast<size_t>(page * kv_heads + kv_head) << page_shift) + (position & ((1 << page_shift) - 1))) *
           size;
  }

  SKERRY_DEVICE bool same_run(int token, int other) const {
    return other >= 0 && other < tokens && positions[other] >= 0 && sequences[other] == sequences[token];
  }

  // Whether a token is the only one of its sequence in the batch.
  SKERRY_DEVICE bool alone(int token) const { return !same_run(token, token - 1) && !same_run(token, token + 1); }

  // One warp normalises a head, rotates it if asked, and writes it as f16.
  template <int kSize>
  SKERRY_DEVICE void prepare_head(const Heads& from, bool rotate, int token, int head, half* to) const {
    const float* x = from.data + static_cast<size_t>(token) * from.token_stride + head * size;
    const float2* angles = rope_table + static_cast<size_t>(token) * rope_pairs;
    const auto weight = [&](int i) { return from.norm_weight == nullptr ? 1.0f : from.norm_weight[i]; };
    float values[kSize / kWarpSize], squares = 0;
#pragma unroll
    for (int n = 0; n < kSize / kWarpSize; ++n) {
      // Clamped and not skipped, so that all the loads are in flight together.
      const int wanted = n * kWarpSize + lane_index(), i = min(wanted, size - 1);
      const bool turns = rotate && i < 2 * rope_pairs;
      const portable::Rope::Term term = rope.term(i, rope_pairs);
      const int partner = turns ? term.partner : i;
      const float own = __ldcg(x + i), other = __ldcg(x + partner);
      const float2 angle = turns ? __ldcg(angles + term.pair) : float2{1, 0};
      values[n] = own * weight(i) * angle.x + (turns ? term.sign * other * weight(partner) * angle.y : 0.0f);
      squares += wanted < size ? own * own : 0.0f;
    }
    const float factor = from.norm_weight == nullptr ? 1.0f : rsqrtf(warp_reduce(squares, Sum{}) / size + from.epsilon);
#pragma unroll
    for (int n = 0; n < kSize / kWarpSize; ++n) {
      const int i = n * kWarpSize + lane_index();
      if (i < size) to[i] = __float2half_rn(values[n] * factor);
    }
  }
};

inline Attention attention_of(const AttentionStep& step, const Lowering& lowering) {
  const auto heads = [&](const Operand& x, const FusedNorm& norm) {
    return Heads{lowering.address<float>(x), lowering.address<float>(norm.weight), norm.epsilon,
                 static_cast<int32_t>(x.strides[0])};
  };
  Attention a{heads(step.q, step.q_norm), heads(step.k, step.k_norm), heads(step.v, {})};
  a.rope_table = lowering.address<float2>(step.rope_table);
  a.positions = lowering.address<int32_t>(step.positions);
  a.sequences = lowering.address<int32_t>(step.sequences);
  a.page_table = lowering.address<int32_t>(step.page_table);
  a.keys = lowering.address<half>(step.keys);
  a.values = lowering.address<half>(step.values);
  a.out = lowering.address<float>(step.out);
  a.tokens = step.q.shape[0];
  a.heads = step.q.shape[1];
  a.kv_heads = step.k.shape[1];
  a.size = step.q.shape[2];
  a.page_shift = __builtin_ctzll(step.keys.shape[2]);
  a.table_width = step.page_table.shape[1];
  a.window = step.window;
  a.rope_pairs = step.rope_table ? step.rope_table.shape[1] : 0;
  a.rope = step.rope;
  a.score_scale = step.scale * static_cast<float>(M_LOG2E);
  return a;
}

// Kernels are built for heads of 64, 128 and 256, and treat the rest of a smaller head as zeros.
#pragma nv_exec_check_disable
template <class Visitor>
__host__ SKERRY_DEVICE auto visit_head_size(int size, Visitor visitor) {
  if (size <= 64) return visitor(std::integral_constant<int, 64>());
  if (size <= 128) return visitor(std::integral_constant<int, 128>());
  return visitor(std::integral_constant<int, kMaxHeadSize>());
}

// The running maximum of a row's scores starts here and not at -infinity, so that differences are never NaN.
constexpr float kNoScore = -1e30f;

}  // namespace skerry::cuda
