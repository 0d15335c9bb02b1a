#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q5_K {
  SKERRY_CONST int32_t kId = 13, kWeights = 256, kBits = 5, kGroup = 32, kZero = 0;
  SKERRY_CONST bool kQuantised = true, kHasMin = true;
  using Header = ScalesAndMins;
  struct Block {
    Header header;
    uint8_t top_bits[32];
    uint8_t nibbles[128];
  };

  static SKERRY_FN Header header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 32, i) | (block.top_bits[i % 32] >> (i / 32) & 1) << 4;
  }
  static SKERRY_FN Scales scales(const SKERRY_MEMORY Header& header, int32_t group) { return header.scales(group); }
};

}  // namespace skerry::portable
