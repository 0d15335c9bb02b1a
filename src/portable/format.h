// A weight format is a struct in portable/formats with:
//
//   kId, kWeights, Block   GGUF's type id, the weights in a block, and the block as it lies in a file
//   kQuantised             false for a float type, whose Block is one number that value() widens
//
// A quantised format unpacks into small unsigned codes, and an affine map for each group of them:
//
//   weight = unit * scale * (code - kZero) - min_unit * min
//
//   kBits, kGroup, kZero   bits in a code, weights in a group, and the code that means zero
//   kHasMin                whether min can be anything but 0
//   Header, header(block)  all of a block but its codes, so that a back end can store the two apart
//   code(block, i)         the code of weight i
//   scales(header, group)  the four factors above
#pragma once

#include "portable/half.h"

namespace skerry::portable {

struct Scales {
  float unit;  // the same for all groups of a block, as min_unit is
  int32_t scale;
  float min_unit;
  int32_t min;
};

template <class Format>
SKERRY_FN float weight_of(Scales s, int32_t code) {
  const float scaled = s.unit * float(s.scale) * float(code - Format::kZero);
  return Format::kHasMin ? scaled - s.min_unit * float(s.min) : scaled;
}

// Weight i of a block.
template <class Format>
SKERRY_FN float unpack(const SKERRY_MEMORY typename Format::Block& block, int32_t i) {
  if constexpr (Format::kQuantised) {
    return weight_of<Format>(Format::scales(Format::header(block), i / Format::kGroup), Format::code(block, i));
  } else {
    return Format::value(block);
  }
}

// The header of the formats that have one f16 scale for the whole block.
struct SingleScale {
  uint16_t unit;

  SKERRY_FN Scales scales() const SKERRY_MEMORY { return {from_f16(unit), 1, 0.0f, 0}; }
};

// The header of Q4_K and Q5_K: a 6-bit scale and min for each of eight groups. The first four groups have a byte
// for each; the last four keep their low nibbles in the final four bytes and their top bits above those of the first.
struct ScalesAndMins {
  uint16_t unit, min_unit;
  uint8_t packed[12];

  SKERRY_FN Scales scales(int32_t group) const SKERRY_MEMORY {
    const int32_t a = packed[group & 3], b = packed[4 + (group & 3)], nibbles = packed[8 + (group & 3)];
    const int32_t scale = group < 4 ? a & 63 : (nibbles & 15) | (a >> 2 & 48);
    const int32_t min = group < 4 ? b & 63 : (nibbles >> 4) | (b >> 2 & 48);
    return {from_f16(unit), scale, from_f16(min_unit), min};
  }
};

// Nibble i where each run of `bytes` bytes holds its low nibbles first and then its high ones.
SKERRY_FN int32_t split_nibble(const SKERRY_MEMORY uint8_t* nibbles, int32_t bytes, int32_t i) {
  return nibbles[i / (2 * bytes) * bytes + i % bytes] >> (i / bytes % 2 * 4) & 15;
}

}  // namespace skerry::portable
