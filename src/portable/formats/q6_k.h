#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q6_K {
  SKERRY_CONST int32_t kId = 14, kWeights = 256, kBits = 6, kGroup = 16, kZero = 32;
  SKERRY_CONST bool kQuantised = true, kHasMin = false;
  struct Header {
    int8_t scales[16];
    uint16_t unit;
  };
  struct Block {
    uint8_t nibbles[128];
    uint8_t top_bits[64];
    Header header;
  };

  static SKERRY_FN Header header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 64, i) | (block.top_bits[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3) << 4;
  }
  static SKERRY_FN Scales scales(const SKERRY_MEMORY Header& header, int32_t group) {
    return {from_f16(header.unit), header.scales[group], 0.0f, 0};
  }
};

}  // namespace skerry::portable
