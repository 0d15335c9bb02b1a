#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct IQ4_XS {
  SKERRY_CONST int32_t kId = 23;
  using Form = Quantised<256, 32, ByteScales<8>, Iq4Levels>;
  struct Block {
    uint16_t unit;
    uint8_t scale_top_bits[2], scale_nibbles[4];
    uint8_t nibbles[128];
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Form::Header header = {{}, {block.unit}};
    for (int32_t i = 0; i < 8; ++i) {
      header.bytes[i] =
          int8_t((bit_field(block.scale_nibbles, 4, i) | bit_field(block.scale_top_bits, 2, i) << 4) - 32);
    }
    return header;
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 16, i);
  }
};

}  // namespace skerry::portable
