// How a Use::matmul variable lies in memory. Its rows are taken in bands, two vectors wide, and the last band is padded
// with zeros. A band holds its blocks in order, each interleaved so that a vector's lanes are rows: the kernels read
// memory straight through, and never add across lanes.
//
// A block of a float format is one number for each row. A block of a quantised format is PackedBlock::kWords 32-bit
// words for each row, and then each of its units for each row.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/math.h"
#include "graph/grid_block.h"
#include "graph/kept_form.h"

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

template <class Form>
struct PackedBlock {
  using Header = typename Form::Header;
  using Unit = typename Header::Unit;
  using UnitBits = typename Unit::Bits;
  static constexpr int kGroups = Form::kWeights / Form::kGroup, kRuns = Form::kWeights / kRun;
  static constexpr int kUnitBytes = sizeof(Header::units), kUnits = kUnitBytes / sizeof(UnitBits);

  // The scales of the groups, and then their mins, each counted in steps from the lowest.
  static constexpr int kFields = kGroups * (Form::kHasMin ? 2 : 1);
  static constexpr int kFieldBits = (sizeof(Header) - kUnitBytes) * 8 / kFields;
  static_assert(int{sizeof(Header)} * 8 == 8 * kUnitBytes + kFields * kFieldBits && kFieldBits <= 8);
  static_assert(Form::kWeights % kRun == 0 && kRun % Form::kGroup == 0);

  static constexpr int unit_of(int field) { return field * kUnits / kFields; }

  using Fields = BitPlanes<kFieldBits, kFields>;
  using Codes = BitPlanes<Form::kBits, kRun>;

  static constexpr int first_code_word(int run) { return Fields::kWords + run * Codes::kWords; }
  static constexpr int kWords = first_code_word(kRuns);
  static constexpr int kRowBytes = 4 * kWords + kUnitBytes;
  static_assert(kRowBytes == Form::kBytes);
};

template <OnGrid Form>
struct PackedBlock<Form> : GridBlock<Form> {
  static constexpr int kUnits = 1, kFieldBits = 4, kRowBytes = GridBlock<Form>::kBytes;
};

template <>
struct PackedBlock<Ternary> : PackedBlock<portable::TQ1_0::Form> {
  static constexpr int kRowBytes = Ternary::kBytes, kWords = (kRowBytes - kUnitBytes) / 4;
};

// Bytes that `columns` take in one row of a band.
template <class Form>
constexpr int64_t packed_row_bytes(int64_t columns) {
  if constexpr (Form::kQuantised) {
    return columns / Form::kWeights * PackedBlock<Form>::kRowBytes;
  } else {
    return columns * sizeof(typename Form::Block);
  }
}

}  // namespace skerry::cpu
