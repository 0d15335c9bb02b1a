// A lane's codes in a slice of a Ternary matrix.
#pragma once

#include "backends/cuda/kernels/unit.cuh"

namespace skerry::cuda {

// The two rows' quads take turns. A word holds five of them, as the digits in base three of each byte's fraction of
// 256. That leaves the sixteenth, which has a byte after the unit's headers.
struct TernaryQuads {
  static constexpr int kDigits = 5, kWords = Unit<Ternary>::kWords;

  uint32_t words[kWords], last;

  static SKERRY_DEVICE int last_offset(int slice, int lane) {
    return kTileRows * sizeof(Ternary::Header) + slice * kWarpSize + lane;
  }

  static SKERRY_DEVICE TernaryQuads of(const uint32_t (&quads)[2 * kRunQuads]) {
    TernaryQuads packed{};
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      uint32_t numbers = 0;
      for (int digit = 0; digit < kDigits; ++digit) numbers = numbers * 3 + quads[word * kDigits + digit];
      for (int bit = 0; bit < 32; bit += 8) packed.words[word] |= ((numbers >> bit & 255) * 256 + 242) / 243 << bit;
    }
    for (int byte = 0; byte < 4; ++byte) packed.last |= (quads[kWords * kDigits] >> 8 * byte & 3) << 2 * byte;
    return packed;
  }

  SKERRY_DEVICE void load(const unsigned char* codes, const unsigned char* headers, int slice, int lane) {
    load_lane_words(codes, lane, words);
    last = headers[last_offset(slice, lane)];
  }

  SKERRY_DEVICE uint32_t quad(int row, int index) const {
    const int turn = 2 * index + row;
    if (turn == kWords * kDigits) return (last * 0x1001 & 0x000f000f) * 0x41 & 3 * kEachByte;
    const uint32_t word = turn < kDigits ? words[0] : turn < 2 * kDigits ? words[1] : words[2];
    const uint32_t even = word & 0x00ff00ff, odd = __byte_perm(word, 0, 0x4341);
    // The whole part of a fraction times 3^n is the number that its first n digits make.
    const auto whole_parts = [&](uint32_t power) { return __byte_perm(even * power, odd * power, 0x7351); };
    const int digit = turn % kDigits, power = portable::TQ1_0::power_of(digit);
    return whole_parts(3 * power) - (digit == 0 ? 0 : 3 * whole_parts(power));
  }
};

}  // namespace skerry::cuda
