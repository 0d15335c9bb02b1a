#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q4_K {
  SKERRY_CONST int32_t kId = 12;
  using Form = Quantised<256, 32, ScalesAndMins, Linear<4, 0>>;
  struct Block {
    Form::Header header;
    uint8_t nibbles[128];
  };

  static SKERRY_FN const SKERRY_MEMORY Form::Header& header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 32, i);
  }
};

}  // namespace skerry::portable
