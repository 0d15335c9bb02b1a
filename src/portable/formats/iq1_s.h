#pragma once

#include "portable/grids/iq1.h"

namespace skerry::portable {

struct IQ1_S {
  SKERRY_CONST int32_t kId = 19;
  using Form = Quantised<256, 32, OddScales<8, 8>, Iq1Levels, Grid<Iq1Points, Marks::shift_by_group>>;
  struct Block {
    uint16_t unit;
    uint8_t points[32];
    uint16_t groups[8];  // three top bits for each of four points, three bits of a scale, and the way of the shift
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{block.unit}, {}};
    for (int32_t i = 0; i < 8; ++i) header.nibbles[i / 2] |= (block.groups[i] >> 12 & 7) << (i % 2 * 4);
    return header;
  }
  static SKERRY_FN int32_t point(const SKERRY_MEMORY Block& block, int32_t i) {
    return block.points[i] | (block.groups[i / 4] >> (i % 4 * 3) & 7) << 8;
  }
  static SKERRY_FN int32_t marks(const SKERRY_MEMORY Block& block, int32_t i) {
    return (block.groups[i / 4] >> 15) * 255;
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return grid_code<IQ1_S>(block, i); }
};

}  // namespace skerry::portable
