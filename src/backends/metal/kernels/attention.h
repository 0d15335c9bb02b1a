// What the kernels of attention share. A cache is [pages, kv heads, page size, size], each head as a row of a file.
// Queries are made ready as [kv heads, tokens, heads of that kv head, size], so that those of one cache head lie
// together.
#pragma once

#include "backends/metal/kernels/weights.h"
#include "portable/cache.h"

namespace skerry::msl {

// Below any score, but finite, so that the difference of two is a number.
SKERRY_CONST float kNoScore = -3e38f;

// Where one kv head of one sequence lies. Numbers out of range are clamped, so no batch reaches outside the cache.
struct Pages {
  SKERRY_FN long slot(AttentionArguments a, int position) const {
    const int page = clamp(table[min(position >> a.page_shift, a.table_columns - 1)], 0, a.pages - 1);
    return (long(page) * a.kv_heads + kv_head) << a.page_shift | (position & ((1 << a.page_shift) - 1));
  }

  const device int* table;
  int kv_head;
};

SKERRY_FN Pages pages_of(AttentionArguments a, const device int* page_table, int sequence, int kv_head) {
  return {page_table + long(clamp(sequence, 0, a.table_rows - 1)) * a.table_columns, kv_head};
}

template <class Format>
SKERRY_FN long head_bytes(int size) {
  return size / Format::Form::kWeights * long(sizeof(typename Format::Block));
}

// Elements 8 * piece and on, of a cached head.
template <class Format, int kSize>
SKERRY_FN Slice<8> read_cache(const device uchar* cache, long slot, int piece) {
  return read_slice<Format, 8>(cache + slot * head_bytes<Format>(kSize), uint(piece), 8 * piece + 8);
}

SKERRY_FN long query_row(AttentionArguments a, int token, int head) {
  const int sharing = a.heads / a.kv_heads;
  return (long(head / sharing) * a.tokens + token) * sharing + head % sharing;
}

// The positions that a token sees: none, if it is padding.
struct Seen {
  int own, begin, end;
};

SKERRY_FN Seen seen_by(AttentionArguments a, const device int* positions, const device int* horizons, int token) {
  const int position = positions[token];
  if (position < 0) return {position, 0, 0};
  const int last = min(a.has_horizons != 0 ? horizons[token] : position, (a.table_columns << a.page_shift) - 1);
  return {position, a.window == 0 ? 0 : max(0, position - a.window + 1), last + 1};
}

// For a position that the token would otherwise see.
SKERRY_FN bool hides(AttentionArguments a, const device float* mask, int token, int position) {
  return a.blocks > 0 && mask[long(token) * a.blocks + (position >> a.block_shift)] == 0;
}

// portable::mix_groups, for an element in each of a few lanes.
SKERRY_FN float mix_lanes(float x, int lane, int lanes) {
  for (int distance = 1; distance < lanes; distance *= 2) {
    x = portable::mixed_with(x, from_partner(x, distance), (lane & distance) != 0);
  }
  return x;
}

SKERRY_FN float slope_of(AttentionArguments a, int head) {
  return a.slopes.max_bias == 0 ? 0.0f : a.slopes.at<float>({{0, head, 0, 0}});
}

template <class V>
SKERRY_FN V score_of(AttentionArguments a, V product, V slope, int own_position, int position) {
  if (a.logit_cap != 0) product = a.logit_cap * tanh(product / a.logit_cap);
  return product - slope * fabs(float(own_position - position));
}

// exp2 is what the hardware has.
template <class V>
SKERRY_FN V weight_of(V score, V largest) {
  return exp2((score - largest) * 1.44269504f);
}

// What a sum of values is multiplied by in the end, once the head's sink has had its share.
SKERRY_FN float final_factor(AttentionArguments a, const device float* sinks, int head, SplitSoftmax softmax) {
  const float sink = a.has_sinks != 0 ? sinks[head] : -INFINITY, largest = fmax(softmax.largest, sink);
  const float kept = weight_of(softmax.largest, largest), total = softmax.total * kept + weight_of(sink, largest);
  return total == 0 ? 0.0f : kept / total;
}

}  // namespace skerry::msl
