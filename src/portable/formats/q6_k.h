#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q6_K {
  SKERRY_CONST int32_t kId = 14;
  using Form = Quantised<256, 16, ByteScales<16>, Linear<6, 32>>;
  struct Block {
    uint8_t nibbles[128];
    uint8_t top_bits[64];
    Form::Header header;
  };

  static SKERRY_FN const SKERRY_MEMORY Form::Header& header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 64, i) | split_pair(block.top_bits, 32, i) << 4;
  }
};

}  // namespace skerry::portable
