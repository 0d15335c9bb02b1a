#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q8_0 {
  SKERRY_CONST int32_t kId = 8, kWeights = 32, kBits = 8, kGroup = 32, kZero = 128;
  SKERRY_CONST bool kQuantised = true, kHasMin = false;
  using Header = SingleScale;
  struct Block {
    Header header;
    int8_t levels[32];
  };

  static SKERRY_FN Header header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return block.levels[i] + kZero; }
  static SKERRY_FN Scales scales(const SKERRY_MEMORY Header& header, int32_t) { return header.scales(); }
};

}  // namespace skerry::portable
