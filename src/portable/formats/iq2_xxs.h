#pragma once

#include "portable/grids/iq2.h"

namespace skerry::portable {

struct IQ2_XXS {
  SKERRY_CONST int32_t kId = 16;
  using Form = Iq2Form;
  struct Block {
    uint16_t unit;
    struct {
      uint8_t points[4];
      SignsAndScale rest;
    } groups[8];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{block.unit}, {}};
    for (int32_t i = 0; i < 8; ++i) header.nibbles[i] = uint8_t(block.groups[i].rest.scale() * 0x11);
    return header;
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return iq2_xxs_grid(block.groups[i / 32].points[i / 8 % 4], i % 8) | block.groups[i / 32].rest.sign(i % 32) << 2;
  }
};

}  // namespace skerry::portable
