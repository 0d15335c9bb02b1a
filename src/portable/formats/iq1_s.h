#pragma once

#include "portable/grids/iq1.h"

namespace skerry::portable {

struct IQ1_S {
  SKERRY_CONST int32_t kId = 19;
  using Form = Iq1Form;
  struct Block {
    uint16_t unit;
    uint8_t points[32];
    uint16_t groups[8];  // three top bits for each of four points, three bits of a scale, and the way of the shift
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{block.unit}, {}};
    for (int32_t i = 0; i < 8; ++i) header.nibbles[i] = uint8_t((block.groups[i] >> 12 & 7) * 0x11);
    return header;
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    const int32_t group = block.groups[i / 32], point = block.points[i / 8] | (group >> (i / 8 % 4 * 3) & 7) << 8;
    return iq1_grid(point, i % 8) | group >> 15 << 2;
  }
};

}  // namespace skerry::portable
