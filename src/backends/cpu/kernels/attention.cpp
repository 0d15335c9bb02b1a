// Attention with a running softmax. A span of keys and values stays in the cache while every row of a tile passes.
#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/kernels.h"
#include "base/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/fast_math-inl.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

// Both products keep kTileRows by kVectors sums in registers.
constexpr int kTileRows = 6, kVectors = HWY_REGISTERS == 32 ? 4 : 2;
constexpr int kSpan = QueryTile::kMaxSize, kStride = QueryTile::kStride;
using Row = float[kStride];

struct Range {
  int32_t begin, end;
  bool empty() const { return begin >= end; }
};

// Where a position's value lies, or the keys of the vector that starts there.
HWY_INLINE int64_t slot(const QueryTile& tile, int32_t position) {
  return tile.pages[position >> tile.page_shift] * tile.page_stride +
         (position & ((1 << tile.page_shift) - 1)) * tile.size;
}

template <int kRows, int kWide>
struct Sums {
  Floats of[kRows][kWide];

  HWY_INLINE Sums() { SKERRY_UNROLL for (int i = 0; i < kRows * kWide; ++i) of[i / kWide][i % kWide] = hn::Zero(df); }

  // Adds the outer product of one column of `rows` and some vectors.
  HWY_INLINE void add(const Row* rows, int column, const Floats (&vectors)[kWide]) {
    SKERRY_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats factor = hn::Set(df, rows[r][column]);
      SKERRY_UNROLL for (int v = 0; v < kWide; ++v) of[r][v] = hn::MulAdd(factor, vectors[v], of[r][v]);
    }
  }
};

// Scores whole vectors of positions, and fetches their values. Those outside `range` may come out as anything.
template <int kRows>
HWY_NOINLINE void score(const QueryTile& tile, const Row* q, Range range, Row* scores) {
  for (int32_t start = range.begin & -(kVectors * kLanes); start < range.end; start += kVectors * kLanes) {
    int64_t slots[kVectors];
    SKERRY_UNROLL for (int v = 0; v < kVectors; ++v) {
      slots[v] = slot(tile, std::clamp(start + v * kLanes, range.begin, range.end - 1) & -kLanes);
    }
    Sums<kRows, kVectors> sums;
    for (int64_t pair = 0; pair < tile.size; pair += 2) {
      SKERRY_UNROLL for (int v = 0; v < kVectors; ++v) __builtin_prefetch(tile.values + slots[v] + pair * kLanes, 0, 2);
      SKERRY_UNROLL for (int i = 0; i < 2; ++i) {
        Floats vectors[kVectors];
        SKERRY_UNROLL for (int v = 0; v < kVectors; ++v) vectors[v] =
            load_f16(tile.keys + slots[v] + (pair + i) * kLanes);
        sums.add(q, pair + i, vectors);
      }
    }
    SKERRY_UNROLL for (int r = 0; r < kRows; ++r) {
      SKERRY_UNROLL for (int v = 0; v < kVectors; ++v)
          hn::Store(sums.of[r][v], df, &scores[r][start % kSpan + v * kLanes]);
    }
  }
}

// Turns a row's scores into weights, and brings its earlier sums to the new largest score.
HWY_INLINE void soften(Range range, float* scores, int size, float* values, float& largest, float& total) {
  const int begin = range.begin % kSpan, end = begin + (range.end - range.begin);
  const int first = begin & -kLanes, last = (end - 1) & -kLanes;
  const Floats hidden = hn::Set(df, -kInfinity);
  hn::Store(hn::IfThenElse(hn::FirstN(df, begin - first), hidden, hn::Load(df, scores + first)), df, scores + first);
  hn::Store(hn::IfThenElse(hn::FirstN(df, end - last), hn::Load(df, scores + last), hidden), df, scores + last);

  Floats top = hn::Set(df, largest);
  for (int i = first; i <= last; i += kLanes) top = hn::Max(top, hn::Load(df, scores + i));
  top = hn::MaxOfLanes(df, top);
  if (total != 0 && hn::GetLane(top) != largest) {
    const Floats factor = exponential(hn::Set(df, largest) - top);
    for (int i = 0; i < size; i += kLanes) hn::Store(hn::Load(df, values + i) * factor, df, values + i);
    total *= hn::GetLane(factor);
  }
  largest = hn::GetLane(top);

  Floats sum = hn::Zero(df);
  for (int i = first; i <= last; i += kLanes) {
    // The fast exponential errs by 7e-6, where the cache's f16 errs by 5e-4. Weights too small to count are dropped
    // before their products are subnormal, which is slow on some processors.
    const Floats below = hn::Load(df, scores + i) - top;
    const Floats power = hn::IfThenElse(hn::IsNaN(below), below, hn::FastExpMinusOrZero(df, below));
    const Floats weight = hn::IfThenZeroElse(below < hn::Set(df, -64.0f), power);
    hn::Store(weight, df, scores + i);
    sum = sum + weight;
  }
  total += hn::ReduceSum(df, sum);
}

// Adds weighted values, and fetches the next span's keys.
// A last vector that passes the head's end reads its neighbour, into lanes that nothing uses.
template <int kRows, int kWide>
HWY_INLINE void mix_columns(const QueryTile& tile, const Row* weights, Range range, int column, Row* out) {
  Sums<kRows, kWide> sums;
  for (int32_t position = range.begin; position < range.end;) {
    const int count = std::min(range.end - 1, position | ((1 << tile.page_shift) - 1)) + 1 - position;
    const uint16_t* values = tile.values + slot(tile, position) + column;
    const uint16_t* next_keys =
        position + kSpan < tile.end[tile.rows - 1] ? tile.keys + slot(tile, position + kSpan) + column : values;
    for (int i = position % kSpan, end = i + count; i < end; ++i, values += tile.size, next_keys += tile.size) {
      SKERRY_UNROLL for (int v = 0; v < kWide; v += 2) __builtin_prefetch(next_keys + v * kLanes, 0, 2);
      Floats vectors[kWide];
      SKERRY_UNROLL for (int v = 0; v < kWide; ++v) vectors[v] = load_f16(values + v * kLanes);
      sums.add(weights, i, vectors);
    }
    position += count;
  }
  SKERRY_UNROLL for (int r = 0; r < kRows; ++r) {
    SKERRY_UNROLL for (int v = 0; v < kWide; ++v) {
      float* sum = &out[r][column + v * kLanes];
      hn::Store(hn::Load(df, sum) + sums.of[r][v], df, sum);
    }
  }
}

template <int kRows>
HWY_NOINLINE void mix(const QueryTile& tile, const Row* weights, Range range, Row* out) {
  int column = 0;
  for (; column + kVectors * kLanes <= tile.size; column += kVectors * kLanes) {
    mix_columns<kRows, kVectors>(tile, weights, range, column, out);
  }
  for (; column < tile.size; column += kLanes) mix_columns<kRows, 1>(tile, weights, range, column, out);
}

// Up to kRows rows from `first`, over the span that starts at `span`.
template <int kRows>
void attend_rows(const QueryTile& tile, int first, int32_t span, Attended& out) {
  if constexpr (kRows > 1) {
    if (first + kRows > tile.rows) return attend_rows<kRows - 1>(tile, first, span, out);
  }
  Range seen[kRows];
  for (int r = 0; r < kRows; ++r)
    seen[r] = {std::max(tile.begin[first + r], span), std::min(tile.end[first + r], span + kSpan)};
  const Range by_any{seen[0].begin, seen[kRows - 1].end}, by_all{seen[kRows - 1].begin, seen[0].end};
  if (by_any.empty()) return;

  alignas(64) Row weights[kRows];
  score<kRows>(tile, tile.q + first, by_any, weights);
  for (int r = 0, row = first; r < kRows; ++r, ++row) {
    if (!seen[r].empty()) soften(seen[r], weights[r], tile.size, out.values[row], out.largest[row], out.total[row]);
  }

  // A row takes alone the positions that its neighbours do not see: a weight of 0 would not hide an infinite value.
  if (!by_all.empty()) mix<kRows>(tile, weights, by_all, out.values + first);
  for (int r = 0; r < kRows; ++r) {
    const Range shared = by_all.empty() ? Range{seen[r].end, seen[r].end} : by_all;
    for (const Range alone : {Range{seen[r].begin, shared.begin}, Range{shared.end, seen[r].end}}) {
      if (!alone.empty()) mix<1>(tile, weights + r, alone, out.values + first + r);
    }
  }
}

void attend(const QueryTile& tile, Attended& out) {
  const int32_t first_span_end = std::min(tile.end[0], (tile.begin[0] & -kSpan) + kSpan);
  for (int32_t position = tile.begin[0]; tile.rows <= kTileRows && position < first_span_end; position += kLanes) {
    const uint16_t* keys = tile.keys + slot(tile, position & -kLanes);
    for (int i = 0; i < tile.size * kLanes; i += kCacheLine / 2) __builtin_prefetch(keys + i, 0, 2);
  }
  for (int row = 0; row < tile.rows; ++row) {
    std::fill_n(out.values[row], round_up(tile.size, kLanes), 0.0f);
    out.largest[row] = std::numeric_limits<float>::lowest();
    out.total[row] = 0;
  }
  for (int32_t span = tile.begin[0] & -kSpan; span < tile.end[tile.rows - 1]; span += kSpan) {
    for (int row = 0; row < tile.rows; row += kTileRows) attend_rows<kTileRows>(tile, row, span, out);
  }
}

}  // namespace

void add_attention(Kernels& kernels) { kernels.attend = attend; }

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
