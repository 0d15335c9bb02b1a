#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q4_1 {
  SKERRY_CONST int32_t kId = 3;
  using Form = Quantised<32, 32, ScaleAndMin, Linear<4, 0>>;
  struct Block {
    uint16_t unit, offset;
    uint8_t nibbles[16];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    return scale_and_offset(block.unit, block.offset);
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 16, i);
  }
};

}  // namespace skerry::portable
