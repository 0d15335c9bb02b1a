#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct NVFP4 {
  SKERRY_CONST int32_t kId = 40;
  using Form = Quantised<64, 16, UnitsOnly<TinyUnit, 4>, Fp4Levels>;
  struct Block {
    uint8_t units[4];
    uint8_t nibbles[32];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {};
    // The sign is ignored, and E4M3's positive NaN counts as 0.
    for (int32_t i = 0; i < 4; ++i) header.units[i] = block.units[i] == 0x7f ? 0 : block.units[i] & 0x7f;
    return header;
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 8, i);
  }
};

}  // namespace skerry::portable
