#pragma once

#include "portable/grids/iq2.h"

namespace skerry::portable {

struct IQ2_XXS {
  SKERRY_CONST int32_t kId = 16;
  using Form = Quantised<256, 32, OddScales<8, 8>, Iq2Levels, Grid<Iq2XxsPoints, Marks::even_signs>>;
  struct Block {
    uint16_t unit;
    struct {
      uint8_t points[4];
      SignsAndScale rest;
    } groups[8];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{block.unit}, {}};
    for (int32_t i = 0; i < 8; ++i) header.nibbles[i / 2] |= block.groups[i].rest.scale() << (i % 2 * 4);
    return header;
  }
  static SKERRY_FN int32_t point(const SKERRY_MEMORY Block& block, int32_t i) {
    return block.groups[i / 4].points[i % 4];
  }
  static SKERRY_FN int32_t marks(const SKERRY_MEMORY Block& block, int32_t i) {
    return block.groups[i / 4].rest.signs(i % 4);
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return grid_code<IQ2_XXS>(block, i); }
};

}  // namespace skerry::portable
