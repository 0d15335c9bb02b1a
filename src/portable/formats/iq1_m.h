#pragma once

#include "portable/grids/iq1.h"

namespace skerry::portable {

struct IQ1_M {
  SKERRY_CONST int32_t kId = 29;
  using Form = Quantised<256, 16, OddScales<8, 16>, Iq1Levels, Grid<Iq1Points, Marks::shift_by_point>>;
  struct Block {
    uint8_t points[32];
    uint8_t nibbles[16];   // three top bits of a point, and the way of its shift
    uint16_t quarters[4];  // four scales of three bits, and a nibble of the unit
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {};
    for (int32_t i = 0; i < 4; ++i) header.units[0] |= block.quarters[i] >> 12 << (4 * i);
    for (int32_t i = 0; i < 16; ++i) header.nibbles[i / 2] |= (block.quarters[i / 4] >> (i % 4 * 3) & 7) << (i % 2 * 4);
    return header;
  }
  static SKERRY_FN int32_t point(const SKERRY_MEMORY Block& block, int32_t i) {
    return block.points[i] | (bit_field(block.nibbles, 4, i) & 7) << 8;
  }
  static SKERRY_FN int32_t marks(const SKERRY_MEMORY Block& block, int32_t i) {
    return (bit_field(block.nibbles, 4, i) >> 3) * 255;
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return grid_code<IQ1_M>(block, i); }
};

}  // namespace skerry::portable
