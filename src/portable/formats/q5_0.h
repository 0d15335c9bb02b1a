#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q5_0 {
  SKERRY_CONST int32_t kId = 6;
  using Form = Quantised<32, 32, SingleScale, Linear<5, 16>>;
  struct Block {
    Form::Header header;
    uint8_t top_bits[4];
    uint8_t nibbles[16];
  };

  static SKERRY_FN const SKERRY_MEMORY Form::Header& header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 16, i) | bit_field(block.top_bits, 1, i) << 4;
  }
};

}  // namespace skerry::portable
