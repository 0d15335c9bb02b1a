#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q3_K {
  SKERRY_CONST int32_t kId = 11;
  struct Header {
    using Unit = HalfUnit<>;
    SKERRY_CONST bool kHasMin = false;
    SKERRY_CONST int32_t kLowestScale = -32, kScaleStep = 1;
    uint8_t nibbles[8], top_bits[4];
    uint16_t units[1];

    template <class Pointer>
    static SKERRY_FN Scales scales(Pointer header, int32_t group) {
      const int32_t field = split_nibble(header->nibbles, 8, group) | split_pair(header->top_bits, 4, group) << 4;
      return {from_f16(header->units[0]), field + kLowestScale, 0.0f, 0};
    }
  };
  using Form = Quantised<256, 16, Header, Linear<3, 4>>;
  struct Block {
    uint8_t top_bits[32];
    uint8_t pairs[64];
    Header header;
  };

  static SKERRY_FN const SKERRY_MEMORY Form::Header& header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    return split_pair(block.pairs, 32, i) | (block.top_bits[i % 32] >> (i / 32) & 1) << 2;
  }
};

}  // namespace skerry::portable
