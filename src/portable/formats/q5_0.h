#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q5_0 {
  SKERRY_CONST int32_t kId = 6, kWeights = 32, kBits = 5, kGroup = 32, kZero = 16;
  SKERRY_CONST bool kQuantised = true, kHasMin = false;
  using Header = SingleScale;
  struct Block {
    Header header;
    uint8_t top_bits[4];
    uint8_t nibbles[16];
  };

  static SKERRY_FN Header header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 16, i) | (block.top_bits[i / 8] >> (i % 8) & 1) << 4;
  }
  static SKERRY_FN Scales scales(const SKERRY_MEMORY Header& header, int32_t) { return header.scales(); }
};

}  // namespace skerry::portable
