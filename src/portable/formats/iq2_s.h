#pragma once

#include "portable/grids/iq2.h"

namespace skerry::portable {

struct IQ2_S {
  SKERRY_CONST int32_t kId = 22;
  using Form = Quantised<256, 16, OddScales<8, 16>, Iq2Levels, Grid<Iq2SPoints, Marks::signs>>;
  struct Block {
    uint16_t unit;
    uint8_t points[32], signs[32], point_top_bits[8], scales[8];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{block.unit}, {}};
    for (int32_t i = 0; i < 8; ++i) header.nibbles[i] = block.scales[i];
    return header;
  }
  static SKERRY_FN int32_t point(const SKERRY_MEMORY Block& block, int32_t i) {
    return block.points[i] | bit_field(block.point_top_bits, 2, i) << 8;
  }
  static SKERRY_FN int32_t marks(const SKERRY_MEMORY Block& block, int32_t i) { return block.signs[i]; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return grid_code<IQ2_S>(block, i); }
};

}  // namespace skerry::portable
