#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q4_0 {
  SKERRY_CONST int32_t kId = 2, kWeights = 32, kBits = 4, kGroup = 32, kZero = 8;
  SKERRY_CONST bool kQuantised = true, kHasMin = false;
  using Header = SingleScale;
  struct Block {
    Header header;
    uint8_t nibbles[16];
  };

  static SKERRY_FN Header header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 16, i);
  }
  static SKERRY_FN Scales scales(const SKERRY_MEMORY Header& header, int32_t) { return header.scales(); }
};

}  // namespace skerry::portable
