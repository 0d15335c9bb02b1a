// A SIMD-group for each head of each token's q, k and v. It applies the norm, rotation and mixing, and then writes a
// query as SKERRY_QUERY, with the factor that its scores are owed, or stores a head as SKERRY_KEYS or SKERRY_VALUES.
#include "backends/metal/kernels/attention.h"

namespace skerry::msl {

SKERRY_CONST int kElements = 512 / kLanes;

struct Head {
  SKERRY_FN float normed(int i) const { return norm != nullptr ? x[i] * inverse_rms * norm[i] : x[i]; }

  SKERRY_FN float turned(int i) const {
    if (i >= 2 * pairs) return normed(i);
    const portable::Rope::Term term = rope.term(i, pairs);
    return normed(i) * angles[2 * term.pair] + term.sign * normed(term.partner) * angles[2 * term.pair + 1];
  }

  SKERRY_FN void use_norm(const device float* weights, float epsilon) {
    float squares = 0;
    for (int i = lane; i < size; i += kLanes) squares = fma(x[i], x[i], squares);
    inverse_rms = rsqrt(simd_sum(squares) / float(size) + epsilon);
    norm = weights;
  }

  SKERRY_FN void load(int mixing) {
    SKERRY_UNROLLED for (int n = 0; n < kElements; ++n) {
      elements[n] = n * kLanes + lane < size ? turned(n * kLanes + lane) : 0.0f;
      if (mixing > 1 && n * kLanes < size) elements[n] = mix_lanes(elements[n], lane, kLanes);
    }
    portable::mix_groups(elements, kElements, mixing / kLanes);
  }

  // One of the lane's own, once they are loaded.
  SKERRY_FN float operator[](int i) const { return elements[i / kLanes]; }

  const device float* x;
  const device float* angles;
  portable::Rope rope;
  int pairs, size, lane;
  const device float* norm;
  float inverse_rms;
  float elements[kElements];
};

// Each lane has one element of a block.
SKERRY_FN void store_level(device portable::Q8_0::Block& block, int level, int lane) {
  block.levels[lane] = int8_t(level);
}

SKERRY_FN void store_level(device portable::Q4_0::Block& block, int level, int lane) {
  const int later = simd_shuffle_xor(level, 16);
  if (lane < 16) block.nibbles[lane] = uchar(level + 8 + 16 * (later + 8));
}

template <class Format>
SKERRY_FN void store_head(Head head, device uchar* cache, long slot) {
  device typename Format::Block* blocks =
      reinterpret_cast<device typename Format::Block*>(cache + slot * head_bytes<Format>(head.size));
  for (int i = head.lane; i < head.size; i += kLanes) {
    const float value = head[i];
    if constexpr (Format::Form::kQuantised) {
      const ushort unit = portable::cache_unit<Format::Form::kBits>(simd_max(portable::extreme_key(value)));
      if (head.lane == 0) blocks[i / kLanes].header.units[0] = unit;
      store_level(blocks[i / kLanes], int(portable::cache_level<Format::Form::kBits>(value, portable::from_f16(unit))),
                  head.lane);
    } else {
      blocks[i] = Format::kId == portable::BF16::kId ? portable::to_bf16(value) : portable::to_f16(value);
    }
  }
}

}  // namespace skerry::msl

kernel void prepare_heads(const constant AttentionArguments& arguments [[buffer(0)]],
                          const device int* positions [[buffer(1)]], const device int* sequences [[buffer(2)]],
                          const device int* page_table [[buffer(3)]], const device float* q [[buffer(4)]],
                          const device float* k [[buffer(5)]], const device float* v [[buffer(6)]],
                          const device float* q_norm [[buffer(7)]], const device float* k_norm [[buffer(8)]],
                          const device float* v_norm [[buffer(9)]], const device float* rope_table [[buffer(10)]],
                          device uchar* keys [[buffer(11)]], device uchar* values [[buffer(12)]],
                          device SKERRY_QUERY* queries [[buffer(13)]], device float* factors [[buffer(14)]],
                          uint3 group [[threadgroup_position_in_grid]],
                          uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const AttentionArguments a = own(arguments);
  const int token = int(group.y), number = int(group.x * kSimdgroups + simdgroup), position = positions[token];
  if (position < 0 || number >= a.heads + 2 * a.stored_heads) return;
  Head head = {nullptr, rope_table + long(token) * a.pairs * 2, a.rope, a.pairs, a.size, int(lane), nullptr, 1, {}};

  if (number < a.heads) {
    head.x = q + token * a.q_stride + number * a.size;
    if (a.has_q_norm != 0) head.use_norm(q_norm, a.q_epsilon);
    head.load(a.key_mixing);
    float largest = 0;
    for (int i = head.lane; i < a.size; i += kLanes) largest = fmax(largest, fabs(head[i]));
    const float into_range = range_factor<SKERRY_QUERY>(simd_max(largest));
    const long row = query_row(a, token, number);
    for (int i = head.lane; i < a.size; i += kLanes) queries[row * a.size + i] = SKERRY_QUERY(head[i] * into_range);
    if (lane == 0) factors[row] = a.scale / into_range;
    return;
  }
  const int kv_head = (number - a.heads) % a.kv_heads;
  const long slot = pages_of(a, page_table, sequences[token], kv_head).slot(a, position);
  if (number < a.heads + a.kv_heads) {
    head.x = k + token * a.k_stride + kv_head * a.size;
    if (a.has_k_norm != 0) head.use_norm(k_norm, a.k_epsilon);
    head.load(a.key_mixing);
    store_head<SKERRY_KEYS>(head, keys, slot);
  } else {
    head.x = v + token * a.v_stride + kv_head * a.size;
    head.pairs = 0;
    if (a.has_v_norm != 0) head.use_norm(v_norm, a.v_epsilon);
    head.load(a.value_mixing);
    store_head<SKERRY_VALUES>(head, values, slot);
  }
}
