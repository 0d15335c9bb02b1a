// Some grid formats store seven signs for eight weights, of which an even number are negative.
#pragma once

#include "portable/format.h"

namespace skerry::portable {

// 1 if weight i is negative.
SKERRY_FN int32_t even_sign(int32_t seven_signs, int32_t i) {
  constexpr int32_t kNibbleParities = 0x6996;
  return (i < 7 ? seven_signs >> i : kNibbleParities >> ((seven_signs ^ seven_signs >> 4) & 15)) & 1;
}

// For 32 weights: four times seven signs, and then four bits of a scale.
struct SignsAndScale {
  uint16_t low, high;

  SKERRY_FN int32_t sign(int32_t i) const SKERRY_MEMORY {
    return even_sign(int32_t((low | uint32_t(high) << 16) >> (i / 8 * 7) & 127), i % 8);
  }
  SKERRY_FN int32_t scale() const SKERRY_MEMORY { return high >> 12; }
};

}  // namespace skerry::portable
