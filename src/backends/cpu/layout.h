// How a Use::matmul variable lies in memory. Its rows are taken in bands, two vectors wide, and the last band is padded
// with zeros. A band holds its blocks in order, each interleaved so that a vector's lanes are rows: the kernels read
// memory straight through, and never add across lanes.
//
// A block of a float format is one number for each row. A block of a quantised format is PackedBlock::kWords 32-bit
// words for each row, and then kUnits f16 for each row.
#pragma once

#include <cstdint>

#include "base/math.h"
#include "portable/format.h"

namespace skerry::cpu {

// Weights whose codes are packed together.
inline constexpr int kRun = 32;

// kCount values of kBits bits, split into planes 8, 4, 2 and 1 bits wide, the widest holding the lowest bits. Four
// values make a quad, which has a byte of a word for each, so that a shift and a mask leave it ready to multiply.
template <int kBits, int kCount>
struct BitPlanes {
  static constexpr int kQuads = divide_up(kCount, 4);

  static constexpr bool has(int width) { return (kBits & width) != 0; }
  static constexpr int words(int width) { return has(width) ? divide_up(kQuads * width, 8) : 0; }
  static constexpr int first_word(int width) {
    return (width < 8 ? words(8) : 0) + (width < 4 ? words(4) : 0) + (width < 2 ? words(2) : 0);
  }
  static constexpr int kWords = first_word(1) + words(1);

  // A plane's bits of a quad are `mask` of the quad, from bit `low`, and lie from bit `shift` of `word`.
  struct Place {
    int word, shift, low;
    uint32_t mask;
  };

  static constexpr Place place(int width, int quad) {
    const int low = kBits & -(2 * width), count = has(width) ? words(width) : 1;
    return {first_word(width) + quad % count, quad / count * width, low, ((1u << width) - 1) * 0x01010101u << low};
  }
};

template <class Format>
struct PackedBlock {
  static constexpr int kGroups = Format::kWeights / Format::kGroup, kRuns = Format::kWeights / kRun;
  static constexpr int kUnits = Format::kHasMin ? 2 : 1;

  // A header is its units, as f16, and equal fields for the scales and mins of its groups. Without fields those are 1.
  // Scales are signed unless there are mins, and are stored less kLowestScale.
  static constexpr int kFields = kGroups * kUnits;
  static constexpr int kFieldBits = (sizeof(typename Format::Header) - 2 * kUnits) * 8 / kFields;
  static constexpr int kLowestScale = Format::kHasMin ? 0 : -(1 << kFieldBits) / 2;
  static_assert(sizeof(typename Format::Header) * 8 == 16 * kUnits + kFields * kFieldBits && kFieldBits <= 8);
  static_assert(Format::kWeights % kRun == 0 && kRun % Format::kGroup == 0);

  using Fields = BitPlanes<kFieldBits, kFields>;  // the scales, then the mins
  using Codes = BitPlanes<Format::kBits, kRun>;

  static constexpr int first_code_word(int run) { return Fields::kWords + run * Codes::kWords; }
  static constexpr int kWords = first_code_word(kRuns);
  static constexpr int kRowBytes = 4 * kWords + 2 * kUnits;
};

// Bytes that `columns` take in one row of a band.
template <class Format>
constexpr int64_t packed_row_bytes(int64_t columns) {
  if constexpr (Format::kQuantised) {
    return columns / Format::kWeights * PackedBlock<Format>::kRowBytes;
  } else {
    return columns * sizeof(typename Format::Block);
  }
}

}  // namespace skerry::cpu
