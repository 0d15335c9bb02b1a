#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct TQ2_0 {
  SKERRY_CONST int32_t kId = 35;
  using Form = Quantised<256, 32, SingleScale, Linear<2, 1>>;
  struct Block {
    uint8_t pairs[64];
    Form::Header header;
  };

  static SKERRY_FN const SKERRY_MEMORY Form::Header& header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return split_pair(block.pairs, 32, i); }
};

}  // namespace skerry::portable
