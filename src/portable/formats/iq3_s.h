#pragma once

#include "portable/grids/iq3.h"

namespace skerry::portable {

struct IQ3_S {
  SKERRY_CONST int32_t kId = 21;
  using Levels = Table<5, 1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15>;
  using Form = Quantised<256, 32, OddScales<1, 8>, Levels, Grid<Iq3SPoints, Marks::signs>>;
  struct Block {
    uint16_t unit;
    uint8_t points[64], point_top_bits[8], signs[32], scales[4];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{block.unit}, {}};
    for (int32_t i = 0; i < 4; ++i) header.nibbles[i] = block.scales[i];
    return header;
  }
  static SKERRY_FN int32_t point(const SKERRY_MEMORY Block& block, int32_t i) {
    return block.points[i] | bit_field(block.point_top_bits, 1, i) << 8;
  }
  static SKERRY_FN int32_t marks(const SKERRY_MEMORY Block& block, int32_t i) { return block.signs[i]; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return grid_code<IQ3_S>(block, i); }
};

}  // namespace skerry::portable
