#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q5_1 {
  SKERRY_CONST int32_t kId = 7;
  using Form = Quantised<32, 32, ScaleAndMin, Linear<5, 0>>;
  struct Block {
    uint16_t unit, offset;
    uint8_t top_bits[4];
    uint8_t nibbles[16];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    return scale_and_offset(block.unit, block.offset);
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 16, i) | bit_field(block.top_bits, 1, i) << 4;
  }
};

}  // namespace skerry::portable
