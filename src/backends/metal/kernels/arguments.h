// What the host and the kernels both know: each kernel's arguments, and how it lays out threadgroup memory. Flags are
// integers, so that both compilers lay them out alike.
#pragma once

#include "portable/index/rope.h"
#include "portable/index/sequences.h"
#include "portable/map/gates.h"

namespace skerry::msl {

// Every Apple GPU has SIMD-groups of 32. Most kernels have four of them in a threadgroup.
SKERRY_CONST int32_t kLanes = 32, kSimdgroups = 4, kThreads = kSimdgroups * kLanes;

// ---- Portable ops

SKERRY_CONST int32_t kOpInputs = portable::kMaxInputs + 1;  // a scan's state is one more
SKERRY_CONST int32_t kPiece = 4;                            // adjacent elements that a thread gives
SKERRY_CONST int32_t kMaxRowThreads = 256;

struct View {
  portable::Coord shape, strides;
};

template <class Op>
struct OpArguments {
  View inputs[kOpInputs];
  portable::Coord shape;  // the output's
  int64_t count;          // of pieces, or of a scan's states
  int64_t is_integer;
  Op op;
};

struct RowArguments {
  int64_t columns;
};

struct ProductArguments {
  View a, b;
};

SKERRY_CONST int32_t kProductTile = 32;

struct ProductTiles {
  float a[kProductTile * kProductTile], b[kProductTile * kProductTile];
};

// A row is sorted in `runs` runs, a power of two. Each stands for `span` columns, and keeps its first `kept` entries.
struct SortArguments {
  int64_t columns, wanted, runs, span, kept;
  int64_t entries;  // in all runs of all rows
  int32_t is_integer, descending;
};

SKERRY_CONST int32_t kMaxSortSpan = 2048;

// ---- Weights

SKERRY_CONST int32_t kSlice = 16;  // weights that a thread decodes together. They share their scales in every format
SKERRY_CONST int32_t kMatvecRows = 4;
SKERRY_CONST int32_t kTile = 64, kTileStride = kTile + 8;  // the padding spreads a column over the memory's banks

struct GetRowsArguments {
  int64_t row_bytes, rows, columns, slices;
};

enum class Gate : int32_t { none, silu, gelu_tanh, clamped };

// A matmul is the case with no experts and one use of each token. An item is a token's use of a matrix.
struct MatmulArguments {
  int64_t row_bytes;
  int32_t rows, columns, items, experts, used;
  int32_t x_per_item, has_norm, has_bias, has_second_bias, has_shares, has_residual;
  float epsilon;
  Gate gate;
  portable::SwigluClamped clamped;
};

// Up to kTile items with one expert, which lie together once they are ordered by expert. Choices that are outside the
// experts count as one more expert.
struct ItemTile {
  int32_t expert, first, count;
};

SKERRY_FN constexpr int32_t tile_bytes(int32_t weight_bytes) {
  return kTile * (weight_bytes == 4 ? kTileStride : kTile) * 4;
}

struct RouteArguments {
  int32_t experts, used, has_scales;
};

// ---- Attention

struct AttentionArguments {
  int64_t q_stride, k_stride, v_stride;
  portable::AlibiSlopes slopes;
  int32_t tokens, heads, kv_heads, size, window, pairs, splits;
  int32_t pages, page_shift, table_rows, table_columns;
  int32_t stored_heads;  // kv_heads, or 0 where an earlier step has stored them
  int32_t key_mixing, value_mixing;
  int32_t blocks, block_shift;  // of the mask, which may have none, or of block_scores
  int32_t has_q_norm, has_k_norm, has_v_norm, has_horizons, has_sinks;
  float scale, logit_cap, q_epsilon, k_epsilon, v_epsilon;
  portable::Rope rope;
};

SKERRY_CONST int32_t kHeadsTogether = 4;  // when there are few tokens

// What a split of the positions found for one head, besides its sum of values.
struct SplitSoftmax {
  float largest, total;
};

// When there are many tokens, a threadgroup has 32 queries, meets 32 keys at a time, stages 128 of their columns at a
// time, and gives 256 columns of the output.
SKERRY_CONST int32_t kQueryTile = 8 * kSimdgroups, kKeyTile = 32, kStaged = 128, kStagedStride = kStaged + 8,
                     kSlab = 256;

template <class Operand>
struct AttentionTiles {
  Operand staged[kKeyTile * kStagedStride];
  Operand weights[kSimdgroups][8 * kKeyTile];
  float scores[kSimdgroups][8 * kKeyTile];
  float diagonal[kSimdgroups][8 * 8];
};

// ---- Delta nets

struct DeltaArguments {
  int64_t x_stride, decay_stride, beta_stride, gate_stride;
  int32_t tokens, channels, taps, heads, key_heads, size, n;
  int32_t sequences, slots, max_runs, has_gate;
  float epsilon;
};

// ---- Sampling

struct SampleArguments {
  int32_t vocabulary, adjustments;
};

SKERRY_CONST int32_t kSampleThreads = 1024, kBins = 256;

template <class Counter>
struct SampleShared {
  Counter low[kBins], high[kBins];
  uint32_t keys[kLanes], tokens[kLanes];
  uint32_t prefix;
};

}  // namespace skerry::msl
