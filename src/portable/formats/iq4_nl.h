#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct IQ4_NL {
  SKERRY_CONST int32_t kId = 20;
  using Form = Quantised<32, 32, SingleScale, Iq4Levels>;
  struct Block {
    Form::Header header;
    uint8_t nibbles[16];
  };

  static SKERRY_FN const SKERRY_MEMORY Form::Header& header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_nibble(block.nibbles, 16, i);
  }
};

}  // namespace skerry::portable
