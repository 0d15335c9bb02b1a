#pragma once

#include "portable/grids/iq3.h"

namespace skerry::portable {

struct IQ3_XXS {
  SKERRY_CONST int32_t kId = 18;
  using Levels = Table<7, 4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62>;
  using Form = Quantised<256, 32, OddScales<4, 8>, Levels, Grid<Iq3XxsPoints, Marks::even_signs>>;
  struct Block {
    uint16_t unit;
    uint8_t points[64];
    SignsAndScale groups[8];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{block.unit}, {}};
    for (int32_t i = 0; i < 8; ++i) header.nibbles[i / 2] |= block.groups[i].scale() << (i % 2 * 4);
    return header;
  }
  static SKERRY_FN int32_t point(const SKERRY_MEMORY Block& block, int32_t i) { return block.points[i]; }
  static SKERRY_FN int32_t marks(const SKERRY_MEMORY Block& block, int32_t i) {
    return block.groups[i / 4].signs(i % 4);
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return grid_code<IQ3_XXS>(block, i); }
};

}  // namespace skerry::portable
