#pragma once

#include "portable/format.h"

namespace skerry::portable {

struct Q2_K {
  SKERRY_CONST int32_t kId = 10;
  struct Header {
    using Unit = HalfUnit<>;
    SKERRY_CONST bool kHasMin = true;
    SKERRY_CONST int32_t kLowestScale = 0, kScaleStep = 1;
    uint16_t units[2];
    uint8_t packed[16];

    template <class Pointer>
    static SKERRY_FN Scales scales(Pointer header, int32_t group) {
      return {from_f16(header->units[0]), header->packed[group] & 15, from_f16(header->units[1]),
              header->packed[group] >> 4};
    }
  };
  using Form = Quantised<256, 16, Header, Linear<2, 0>>;
  struct Block {
    uint8_t scales_and_mins[16];
    uint8_t pairs[64];
    uint16_t unit, min_unit;
  };

  static SKERRY_FN Form::Header header(const SKERRY_MEMORY Block& block) {
    Header header = {{block.unit, block.min_unit}, {}};
    for (int32_t group = 0; group < 16; ++group) header.packed[group] = block.scales_and_mins[group];
    return header;
  }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) { return split_pair(block.pairs, 32, i); }
};

}  // namespace skerry::portable
