#pragma once

#include "portable/grids/iq2.h"

namespace skerry::portable {

struct IQ2_XS {
  SKERRY_CONST int32_t kId = 17;
  using Form = Iq2Form;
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
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return iq2_xs_grid(block.eights[i / 8] & 511, i % 8) | even_sign(block.eights[i / 8] >> 9, i % 8) << 2;
  }
};

}  // namespace skerry::portable
