#pragma once

#include "portable/grids/iq2.h"

namespace skerry::portable {

struct IQ2_XS {
  SKERRY_CONST int32_t kId = 17;
  using Form = Quantised<256, 16, OddScales<8, 16>, Iq2Levels, Grid<Iq2XsPoints, Marks::even_signs>>;
  struct Block {
    uint16_t unit;
    uint16_t eights[32];  // nine bits of a point, and seven signs
    uint8_t scales[8];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{block.unit}, {}};
    for (int32_t i = 0; i < 8; ++i) header.nibbles[i] = block.scales[i];
    return header;
  }
  static SKERRY_FN int32_t point(const SKERRY_MEMORY Block& block, int32_t i) { return block.eights[i] & 511; }
  static SKERRY_FN int32_t marks(const SKERRY_MEMORY Block& block, int32_t i) {
    return even_signs(block.eights[i] >> 9);
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return grid_code<IQ2_XS>(block, i); }
};

}  // namespace skerry::portable
