#pragma once

#include "portable/format.h"

namespace skerry::portable {

// A byte, as a fraction of 256, has up to five ternary digits. Runs of 32, 16 and 4 bytes give all their first
// digits, then all their second ones, and so on.
struct TQ1_0 {
  SKERRY_CONST int32_t kId = 34;
  using Form = Quantised<256, 32, SingleScale, Linear<2, 1>>;
  struct Block {
    uint8_t fractions[52];
    Form::Header header;
  };

  static SKERRY_FN const SKERRY_MEMORY Form::Header& header(const SKERRY_MEMORY Block& block) { return block.header; }
  static SKERRY_FN int32_t code(const SKERRY_MEMORY Block& block, int32_t i) {
    const Place at = place(i);
    return digit_of(block.fractions[at.byte], at.digit);
  }

  struct Place {
    int32_t byte, digit;
  };
  static SKERRY_FN Place place(int32_t i) {
    const int32_t first = i < 160 ? 0 : i < 240 ? 32 : 48, run = i < 160 ? 32 : i < 240 ? 16 : 4;
    return {first + (i - 5 * first) % run, (i - 5 * first) / run};
  }
  static SKERRY_FN int32_t power_of(int32_t digit) {
    return (digit & 1 ? 3 : 1) * (digit & 2 ? 9 : 1) * (digit & 4 ? 81 : 1);
  }
  static SKERRY_FN int32_t digit_of(int32_t fraction, int32_t digit) {
    return (fraction * power_of(digit) & 255) * 3 >> 8;
  }
};

}  // namespace skerry::portable
