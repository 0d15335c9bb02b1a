#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct F32 {
  SKERRY_CONST int32_t kId = 0, kWeights = 1;
  SKERRY_CONST bool kQuantised = false;
  using Form = F32;
  using Block = float;

  static SKERRY_FN float value(Block block) { return block; }
};

struct F16 {
  SKERRY_CONST int32_t kId = 1, kWeights = 1;
  SKERRY_CONST bool kQuantised = false;
  using Form = F16;
  using Block = uint16_t;

  static SKERRY_FN float value(Block block) { return from_f16(block); }
};

struct BF16 {
  SKERRY_CONST int32_t kId = 30, kWeights = 1;
  SKERRY_CONST bool kQuantised = false;
  using Form = BF16;
  using Block = uint16_t;

  static SKERRY_FN float value(Block block) { return from_bf16(block); }
};

}  // namespace skerry::portable
