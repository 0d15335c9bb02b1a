// The loops round a scheme, which multiplies one chunk of a band's columns by a few tokens. A scheme has:
//
//   kColumns, kTileTokens  the columns in a chunk, and the tokens whose sums fill the registers
//   Record, encode()       one token's activations for a chunk
//   InPlace, Panel         a chunk's weights as they lie in memory, or unpacked once for many tokens, or both
//   multiply<kTokens>()    adds the product to the sums, with the same bits from either kind of weights
#if defined(SKERRY_CPU_PRODUCT_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_PRODUCT_LOOPS_INL
#undef SKERRY_CPU_PRODUCT_LOOPS_INL
#else
#define SKERRY_CPU_PRODUCT_LOOPS_INL
#endif

#include <algorithm>
#include <type_traits>

#include "backends/cpu/kernels/dot-inl.h"
#include "backends/cpu/kernels/product.h"
#include "backends/cpu/layout.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

// Asks for a chunk's weights a little at a time, spread over at least kFewestTiles tiles of another chunk, so that
// memory stays busy throughout the arithmetic.
template <class Form, int kFewestTiles>
struct Prefetcher {
  const std::byte* next;
  int step;

  HWY_INLINE explicit Prefetcher(int tiles, const std::byte* chunk = nullptr)
      : next(chunk), step(divide_up(kCacheLine * kFewestTiles, tiles)) {}

  template <int kColumns>
  HWY_INLINE void advance() {
    constexpr int kBytes = packed_row_bytes<Form>(256) * kRows * kColumns / 256;
    constexpr int kLines = divide_up(kBytes, kCacheLine * kFewestTiles);
    SKERRY_UNROLL for (int i = 0; i < kLines; ++i, next += step) __builtin_prefetch(next);
  }
};

template <class Form, class Scheme>
struct Loops {
  using Record = typename Scheme::Record;

  static constexpr int kTile = Scheme::kTileTokens;

  // With fewer tiles than this, a panel costs more than unpacking for each.
  static constexpr int kPanelTiles = 4;

  static constexpr bool kOnlyPanels = std::is_same_v<typename Scheme::InPlace, typename Scheme::Panel>;

  static HWY_INLINE int width(const Product& product, int64_t column) {
    return std::min<int64_t>(Scheme::kColumns, product.columns - column);
  }

  static HWY_INLINE const std::byte* chunk(const Product& product, int band, int64_t column) {
    return product.bands + (band * packed_row_bytes<Form>(product.columns) + packed_row_bytes<Form>(column)) * kRows;
  }

  static HWY_INLINE const Record* records(const Product& product, int64_t column) {
    return reinterpret_cast<const Record*>(product.records + column / Scheme::kColumns * product.chunk_stride);
  }

  static void encode(const float* x, int64_t columns, std::byte* records, size_t chunk_stride) {
    for (int64_t column = 0; column < columns; column += Scheme::kColumns, records += chunk_stride) {
      Scheme::encode(x + column, std::min<int64_t>(Scheme::kColumns, columns - column),
                     *reinterpret_cast<Record*>(records));
    }
  }

  // Covers the tokens with tiles of kTokens, and what is left with smaller ones.
  template <int kTokens>
  static HWY_INLINE void cover(const typename Scheme::InPlace& weights, int columns, const Record* x, int tokens,
                               float* sums, Prefetcher<Form, 1>& ahead) {
    // A tile of one or two tokens spends most of its time unpacking, so seven and eight are cut evenly.
    const auto fills = [&] { return tokens >= kTokens && (kTokens != 6 || (tokens != 7 && tokens != 8)); };
    for (; fills(); tokens -= kTokens, x += kTokens, sums += kTokens * kRows) {
      Scheme::template multiply<kTokens>(weights, columns, x, sums, ahead);
    }
    if constexpr (kTokens > 1) {
      if (tokens > 0)
        cover<(kTokens > 4 ? std::max(4, kTokens / 2) : kTokens - 1)>(weights, columns, x, tokens, sums, ahead);
    }
  }

  static HWY_NOINLINE void in_place(const std::byte* chunk, int columns, const Record* x, int tokens, float* sums,
                                    Prefetcher<Form, 1> ahead) {
    typename Scheme::InPlace weights;
    weights.open(chunk, columns);
    cover<kTile>(weights, columns, x, tokens, sums, ahead);
  }

  // Reads the weights in the order in which they lie.
  static void stream(const Product& product) {
    constexpr int64_t kDistance = 8192;  // what arrives during memory's latency, with some to spare
    for (int64_t offset = 0; offset < kDistance; offset += kCacheLine) __builtin_prefetch(product.bands + offset);
    Prefetcher<Form, 1> ahead(divide_up(product.tokens, kTile));
    for (int band = 0; band < product.band_count; ++band) {
      float* sums = product.sums + band * product.tokens * kRows;
      for (int64_t column = 0; column < product.columns; column += Scheme::kColumns) {
        const std::byte* weights = chunk(product, band, column);
        ahead.next = weights + kDistance;
        in_place(weights, width(product, column), records(product, column), product.tokens, sums, ahead);
      }
    }
  }

  // A panel stays in the first cache while all tokens pass, and their records in the second while all bands do.
  static HWY_NOINLINE void by_panels(const Product& product) {
    const int tiled = product.tokens / kTile * kTile;
    Prefetcher<Form, kPanelTiles> ahead(std::max(tiled / kTile, 1));
    typename Scheme::Panel panel;
    for (int64_t column = 0; column < product.columns; column += Scheme::kColumns) {
      const int columns = width(product, column);
      const Record* x = records(product, column);
      for (int band = 0; band < product.band_count; ++band) {
        const std::byte* weights = chunk(product, band, column);
        float* sums = product.sums + band * product.tokens * kRows;
        panel.open(weights, columns);

        const bool last_band = band + 1 == product.band_count, last_column = column + columns == product.columns;
        ahead.next = !last_band     ? chunk(product, band + 1, column)
                     : !last_column ? chunk(product, 0, column + columns)
                                    : chunk(product, band + 1, 0);
        for (int token = 0; token < tiled; token += kTile) {
          Scheme::template multiply<kTile>(panel, columns, x + token, sums + token * kRows, ahead);
        }
        if (tiled == product.tokens) continue;
        Prefetcher<Form, 1> nothing_new(1, weights);
        if constexpr (kOnlyPanels) {
          cover<std::min(4, kTile - 1)>(panel, columns, x + tiled, product.tokens - tiled, sums + tiled * kRows,
                                        nothing_new);
        } else {
          in_place(weights, columns, x + tiled, product.tokens - tiled, sums + tiled * kRows, nothing_new);
        }
      }
    }
  }

  static void multiply(const Product& product) {
    if constexpr (!kOnlyPanels || OnGrid<Form>) {
      if (product.tokens < kPanelTiles * kTile) return stream(product);
    }
    by_panels(product);
  }
};

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
