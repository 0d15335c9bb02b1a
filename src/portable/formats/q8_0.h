#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q8_0 {
  SKERRY_CONST int32_t kId = 8;
  using Form = Quantised<32, 32, SingleScale, Linear<8, 128>>;
  struct Block {
    Form::Header header;
    int8_t levels[32];
  };

  static SKERRY_FN const SKERRY_MEMORY Form::Header& header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return block.levels[i] + Form::kZero; }
};

}  // namespace skerry::portable
