// The loops round a scheme, which multiplies one chunk of a band's columns by a few tokens. A scheme has:
//
//   kColumns, kTileTokens  the columns in a chunk, and the tokens whose sums fill the registers
//   Record, encode()       one token's activations for a chunk
//   InPlace, Panel         a chunk's weights as they lie in memory, or unpacked once for many tokens
//   multiply<kTokens>()    adds the product to the sums, with the same bits from either kind of weights
#include <algorithm>
#include <type_traits>

#include "backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/float_scheme-inl.h"
#include "backends/cpu/kernels/integer_scheme-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRows = 2 * kLanes;

// Up to this many tokens, unpacking a panel costs more than it saves.
constexpr int kInPlaceTokens = 4;

template <class Format>
using SchemeOf = std::conditional_t<Format::kQuantised, IntegerScheme<Format>, FloatScheme<Format>>;

// Asks for weights as fast as a scheme uses them, a little at a time, so that memory stays busy during the arithmetic.
template <class Format>
struct Prefetcher {
  const std::byte* next;

  template <int kColumns>
  HWY_INLINE void advance() {
    constexpr int kBytes = packed_row_bytes<Format>(256) * kRows * kColumns / 256;
    SKERRY_UNROLL for (int offset = 0; offset < kBytes; offset += kCacheLine) __builtin_prefetch(next + offset);
    next += kBytes;
  }
};

struct NoPrefetcher {
  template <int kColumns>
  HWY_INLINE void advance() {}
};

// Covers the tokens with tiles of kTokens, and what is left with smaller ones.
template <class Scheme, int kTokens, class Weights, class Ahead>
HWY_INLINE void multiply_tiles(const Weights& weights, int columns, const typename Scheme::Record* x, int tokens,
                               float* sums, Ahead& ahead) {
  for (; tokens >= kTokens; tokens -= kTokens, x += kTokens, sums += kTokens * kRows) {
    Scheme::template multiply<kTokens>(weights, columns, x, sums, ahead);
  }
  if constexpr (kTokens > 1)
    multiply_tiles<Scheme, (kTokens > 4 ? 4 : kTokens / 2)>(weights, columns, x, tokens, sums, ahead);
}

template <class Format>
struct Loops {
  using Scheme = SchemeOf<Format>;
  using Record = typename Scheme::Record;

  static HWY_INLINE int width(const Product& product, int64_t column) {
    return std::min<int64_t>(Scheme::kColumns, product.columns - column);
  }

  static HWY_INLINE const std::byte* chunk(const Product& product, int band, int64_t column) {
    return product.bands +
           (band * packed_row_bytes<Format>(product.columns) + packed_row_bytes<Format>(column)) * kRows;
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

  // Reads the weights in the order in which they lie.
  static HWY_NOINLINE void stream(const Product& product) {
    constexpr int kAhead = 4096;
    typename Scheme::InPlace weights;
    for (int band = 0; band < product.band_count; ++band) {
      float* sums = product.sums + band * product.tokens * kRows;
      for (int64_t column = 0; column < product.columns; column += Scheme::kColumns) {
        const int columns = width(product, column);
        Prefetcher<Format> ahead{chunk(product, band, column) + kAhead};
        weights.open(chunk(product, band, column), columns);
        multiply_tiles<Scheme, kInPlaceTokens>(weights, columns, records(product, column), product.tokens, sums, ahead);
      }
    }
  }

  // A panel stays in the first cache while all tokens pass, and their records in the second while all bands do.
  static HWY_NOINLINE void by_panels(const Product& product) {
    typename Scheme::Panel panel;
    for (int64_t column = 0; column < product.columns; column += Scheme::kColumns) {
      const int columns = width(product, column);
      const Record* x = records(product, column);
      for (int band = 0; band < product.band_count; ++band) {
        float* sums = product.sums + band * product.tokens * kRows;
        panel.open(chunk(product, band, column), columns);

        // The first tile fetches the next panel's weights.
        const bool last_band = band + 1 == product.band_count, last_column = column + columns == product.columns;
        Prefetcher<Format> ahead{!last_band     ? chunk(product, band + 1, column)
                                 : !last_column ? chunk(product, 0, column + columns)
                                                : chunk(product, band + 1, 0)};
        constexpr int kFirst = kInPlaceTokens;
        Scheme::template multiply<kFirst>(panel, columns, x, sums, ahead);
        NoPrefetcher none;
        multiply_tiles<Scheme, Scheme::kTileTokens>(panel, columns, x + kFirst, product.tokens - kFirst,
                                                    sums + kFirst * kRows, none);
      }
    }
  }

  static void multiply(const Product& product) {
    product.tokens <= kInPlaceTokens ? stream(product) : by_panels(product);
  }
};

MatmulKernel matmul(Type type) {
  return visit_format(type, []<class Format>(Format) {
    using L = Loops<Format>;
    return MatmulKernel{L::Scheme::kColumns, sizeof(typename L::Record), L::encode, L::multiply};
  });
}

void store_sums(const float* sums, int tokens, int rows, const float* residual, float* out, int64_t stride) {
  for (int token = 0; token < tokens; ++token) {
    for (int row = 0; row < rows; row += kLanes) {
      const Floats sum = hn::Load(df, sums + (row / kRows * tokens + token) * kRows + row % kRows);
      const int64_t at = token * stride + row;
      if (row + kLanes <= rows) {
        hn::StoreU(residual ? sum + hn::LoadU(df, residual + at) : sum, df, out + at);
      } else {
        hn::StoreN(residual ? sum + hn::LoadN(df, residual + at, rows - row) : sum, df, out + at, rows - row);
      }
    }
  }
}

}  // namespace

void add_matmul(Kernels& kernels) {
  kernels.matmul = matmul;
  kernels.store_sums = store_sums;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
