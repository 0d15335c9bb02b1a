// Attention with a running softmax. A span of keys and values stays in the cache while every row of a tile passes.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "base/math.h"
#include "graph/cache_types.h"
#include "portable/cache.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/fast_math-inl.h>

#include "backends/cpu/kernels/cache-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

// Both products keep kTileRows by kVectors sums in registers.
constexpr int kTileRows = 6, kVectors = HWY_REGISTERS == 32 ? 4 : 2;
constexpr int kSpan = 256;
using Row = float[QueryTile::kStride];
using Scores = float[kSpan + kMaxLanes];

struct Range {
  int32_t begin, end;
  bool empty() const { return begin >= end; }
};

// The first position of a range that the tile's mask shows, or else hides. It is the range's end if there is none.
HWY_INLINE int32_t first_that_is(bool shown, const QueryTile& tile, Range range) {
  if (tile.mask == nullptr) return shown ? range.begin : range.end;
  while (!range.empty() && (tile.mask[range.begin >> tile.mask_shift] != 0) != shown) {
    range.begin = (range.begin | ((1 << tile.mask_shift) - 1)) + 1;
  }
  return std::min(range.begin, range.end);
}

// Calls visit(stretch) for each stretch of a range that the mask shows, or else hides.
template <class Visit>
HWY_INLINE void for_each_stretch(bool shown, const QueryTile& tile, Range range, const Visit& visit) {
  while ((range.begin = first_that_is(shown, tile, range)) < range.end) {
    const int32_t begin = std::exchange(range.begin, first_that_is(!shown, tile, range));
    visit(Range{begin, range.begin});
  }
}

// Where a position's value lies, or the keys of the vector that starts there.
HWY_INLINE const std::byte* slot(const QueryTile& tile, const CachedRows& rows, int32_t position) {
  return rows.first + tile.pages[position >> tile.page_shift] * rows.page_stride +
         (position & ((1 << tile.page_shift) - 1)) * int64_t{rows.row_bytes};
}

template <int kRows, int kWide>
struct Sums {
  Floats of[kRows][kWide];

  HWY_INLINE Sums() { SKERRY_UNROLL for (int i = 0; i < kRows * kWide; ++i) of[i / kWide][i % kWide] = hn::Zero(df); }

  // Adds the outer product of one column of `rows` and some vectors.
  template <class AnyRow>
  HWY_INLINE void add(const AnyRow* rows, int64_t column, const Floats (&vectors)[kWide]) {
    SKERRY_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats factor = hn::Set(df, rows[r][column]);
      SKERRY_UNROLL for (int v = 0; v < kWide; ++v) of[r][v] = hn::MulAdd(factor, vectors[v], of[r][v]);
    }
  }
};

// Scores whole vectors of positions, and fetches their values. Those outside `range` may come out as anything.
template <class Keys, int kRows>
HWY_NOINLINE void score(const QueryTile& tile, const Row* q, Range range, Scores* scores) {
  const int64_t size = tile.size, fetch_step = divide_up(2 * kLanes * tile.values.row_bytes, tile.size);
  for (int32_t start = range.begin & -(kVectors * kLanes); start < range.end; start += kVectors * kLanes) {
    const int32_t end = std::min(start + kVectors * kLanes, range.end);
    if (first_that_is(true, tile, {start, end}) == end) continue;
    const std::byte *keys[kVectors], *values[kVectors];
    SKERRY_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int32_t position = std::clamp(start + v * kLanes, range.begin, range.end - 1) & -kLanes;
      keys[v] = slot(tile, tile.keys, position), values[v] = slot(tile, tile.values, position);
    }
    Sums<kRows, kVectors> sums;
    for (int64_t column = 0, at = 0, fetched = 0; column < size; column += Keys::kBlock, at += Keys::kBytes * kLanes) {
      Floats units[kVectors];
      SKERRY_UNROLL for (int v = 0; v < kVectors; ++v) units[v] = Keys::key_units(keys[v] + at);
      for (int pair = 0; pair < Keys::kBlock / 2; ++pair, fetched += fetch_step) {
        SKERRY_UNROLL for (int v = 0; v < kVectors; ++v) __builtin_prefetch(values[v] + fetched, 0, 2);
        SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
          Floats vectors[kVectors];
          SKERRY_UNROLL for (int v = 0; v < kVectors; ++v) vectors[v] = Keys::keys(keys[v] + at, half, pair, units[v]);
          sums.add(q, column + half * (Keys::kBlock / 2) + pair, vectors);
        }
      }
    }
    SKERRY_UNROLL for (int r = 0; r < kRows; ++r) {
      SKERRY_UNROLL for (int v = 0; v < kVectors; ++v)
          hn::Store(sums.of[r][v], df, &scores[r][start % kSpan + v * kLanes]);
    }
  }
}

// Applies the logit cap and ALiBi.
HWY_NOINLINE void bend(const QueryTile& tile, int row, Range range, float* scores) {
  const Simd cap(tile.logit_cap), slope(tile.slope[row]);
  for (int32_t position = range.begin & -kLanes; position < range.end; position += kLanes) {
    Simd score(hn::Load(df, scores + position % kSpan));
    if (tile.logit_cap != 0) score = cap * tanh(score / cap);
    const Simd distance(hn::Abs(hn::Iota(df, position - tile.own[row])));
    hn::Store((score - slope * distance).v, df, scores + position % kSpan);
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
template <class Values, int kRows, int kWide>
HWY_INLINE void mix_columns(const QueryTile& tile, const Scores* weights, Range range, uint32_t piece, Row* out) {
  const uint32_t column = piece * (kWide * kLanes);
  const int64_t value_bytes = tile.values.row_bytes, key_bytes = tile.keys.row_bytes;
  const int64_t key_offset = column * tile.keys.row_bytes / tile.size;
  Sums<kRows, kWide> sums;
  for (int32_t position = range.begin; position < range.end;) {
    const int count = std::min(range.end - 1, position | ((1 << tile.page_shift) - 1)) + 1 - position;
    const std::byte* values = slot(tile, tile.values, position);
    const int32_t next = position + kSpan < tile.end[tile.rows - 1] ? position + kSpan : position;
    const std::byte* next_keys = slot(tile, tile.keys, next) + key_offset;
    for (int i = position % kSpan, end = i + count; i < end; ++i, values += value_bytes, next_keys += key_bytes) {
      SKERRY_UNROLL for (int v = 0; v < kWide; v += 2) __builtin_prefetch(next_keys + 2 * v * kLanes, 0, 2);
      Floats vectors[kWide];
      SKERRY_UNROLL for (int v = 0; v < kWide; ++v) vectors[v] = Values::values(values, column + v * kLanes);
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

template <class Values, int kRows>
HWY_NOINLINE void mix(const QueryTile& tile, const Scores* weights, Range range, Row* out) {
  const int wide_pieces = tile.size / (kVectors * kLanes);
  for (int i = 0; i < wide_pieces; ++i) mix_columns<Values, kRows, kVectors>(tile, weights, range, i, out);
  for (int i = wide_pieces * kVectors; i * kLanes < tile.size; ++i) {
    mix_columns<Values, kRows, 1>(tile, weights, range, i, out);
  }
}

// Both products, by CachedRows::kind.
template <int kRows, class = std::make_index_sequence<kCacheTypes.size()>>
struct Products;

template <int kRows, size_t... kKind>
struct Products<kRows, std::index_sequence<kKind...>> {
  static constexpr std::array kScore{&score<Cached<kCacheTypes[kKind]>, kRows>...};
  static constexpr std::array kMix{&mix<Cached<kCacheTypes[kKind]>, kRows>...};
};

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

  alignas(64) Scores weights[kRows];
  Products<kRows>::kScore[tile.keys.kind](tile, tile.q + first, by_any, weights);
  for (int r = 0, row = first; r < kRows; ++r, ++row) {
    if (seen[r].empty()) continue;
    if (tile.logit_cap != 0 || tile.slope[row] != 0) bend(tile, row, seen[r], weights[r]);
    for_each_stretch(false, tile, seen[r], [&](Range hidden) {
      std::fill_n(&weights[r][hidden.begin % kSpan], hidden.end - hidden.begin, -kInfinity);
    });
    soften(seen[r], weights[r], tile.size, out.values[row], out.largest[row], out.total[row]);
  }

  // A row takes alone the positions that its neighbours do not see: a weight of 0 would not hide an infinite value.
  for_each_stretch(true, tile, by_all, [&](Range shown) {
    Products<kRows>::kMix[tile.values.kind](tile, weights, shown, out.values + first);
  });
  for (int r = 0; r < kRows; ++r) {
    const Range shared = by_all.empty() ? Range{seen[r].end, seen[r].end} : by_all;
    for (const Range alone : {Range{seen[r].begin, shared.begin}, Range{shared.end, seen[r].end}}) {
      if (!alone.empty()) Products<1>::kMix[tile.values.kind](tile, weights + r, alone, out.values + first + r);
    }
  }
}

void attend(const QueryTile& tile, Attended& out) {
  const int32_t first_span_end = std::min(tile.end[0], (tile.begin[0] & -kSpan) + kSpan);
  for (int32_t position = tile.begin[0]; tile.rows <= kTileRows && position < first_span_end; position += kLanes) {
    const std::byte* keys = slot(tile, tile.keys, position & -kLanes);
    for (int i = 0; i < tile.keys.row_bytes * kLanes; i += kCacheLine) __builtin_prefetch(keys + i, 0, 2);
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

void score_blocks(const QueryTile& tile, int32_t block, float* scores) {
  constexpr int kRows = 4;
  alignas(64) Scores products[kRows];
  for (int32_t span = tile.begin[0] & -kSpan; span < tile.end[0]; span += kSpan) {
    const Range range{std::max(span, tile.begin[0]) | (block - 1), std::min(tile.end[0], span + kSpan)};
    for (int first = 0; first < tile.rows && !range.empty(); first += kRows) {
      Products<kRows>::kScore[tile.keys.kind](tile, tile.q + first, range, products);
      for (int r = 0; r < std::min(kRows, tile.rows - first); ++r) {
        float* score = scores + range.begin / block;
        for (int32_t last = range.begin; last < range.end; last += block)
          *score++ += std::max(products[r][last % kSpan], 0.0f);
      }
    }
  }
}

void store_row(Type type, const float* head, int size, std::byte* row) {
  if (type == Type::F16) return Cached<Type::F16>::store(head, size, row);
  if (type == Type::BF16) return Cached<Type::BF16>::store(head, size, row);
  (type == Type::Q8_0 ? Cached<Type::Q8_0>::store : Cached<Type::Q4_0>::store)(head, size, row);
}

void store_key(Type type, const float* head, int size, std::byte* vector, int lane) {
  alignas(64) std::byte row[2 * QueryTile::kMaxSize];
  store_row(type, head, size, row);
  // A block starts with one 16-bit number, and any others are bytes.
  const int64_t block_bytes = info(type).block_bytes, bytes = size / info(type).block_weights * block_bytes;
  for (int64_t block = 0; block < bytes; block += block_bytes) {
    std::memcpy(vector + block * kLanes + 2 * lane, row + block, 2);
    for (int64_t i = block + 2; i < block + block_bytes; ++i) vector[i * kLanes + lane] = row[i];
  }
}

}  // namespace

void add_attention(Kernels& kernels) {
  kernels.store_row = store_row;
  kernels.store_key = store_key;
  kernels.attend = attend;
  kernels.score_blocks = score_blocks;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
