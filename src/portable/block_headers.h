// A header is all of a block but its codes. It has:
//
//   Unit, units   how the block's floats are stored, and their bits. Where there are mins, the second is min_unit
//   kHasMin       whether min can be anything but 0
//   kLowestScale, kScaleStep
//                 the rest of the header is equal fields, one for each scale and min, that count up from the lowest
//                 in these steps. Without fields, scales and mins are 1
//   scales(header, group)
//                 the factors of a group. The pointer is of any type, since Metal's name their address spaces
#pragma once

#include "portable/half.h"

namespace skerry::portable {

struct Scales {
  float unit;
  int32_t scale;
  float min_unit;
  int32_t min;
};

// Nibble i where each run of `bytes` bytes holds its low nibbles first and then its high ones.
template <class Bytes>
SKERRY_FN int32_t split_nibble(Bytes nibbles, int32_t bytes, int32_t i) {
  return nibbles[i / (2 * bytes) * bytes + i % bytes] >> (i / bytes % 2 * 4) & 15;
}

// The same for pairs of bits.
template <class Bytes>
SKERRY_FN int32_t split_pair(Bytes pairs, int32_t bytes, int32_t i) {
  return pairs[i / (4 * bytes) * bytes + i % bytes] >> (i / bytes % 4 * 2) & 3;
}

// Value i of `bits` bits, where the values fill each byte from its lowest bit.
template <class Bytes>
SKERRY_FN int32_t bit_field(Bytes bytes, int32_t bits, int32_t i) {
  return bytes[i / (8 / bits)] >> (i % (8 / bits) * bits) & ((1 << bits) - 1);
}

// An f16. The divisor lets a format's scales and levels be whole numbers.
template <int32_t kDivisor = 1>
struct HalfUnit {
  using Bits = uint16_t;
  static SKERRY_FN float value(Bits bits) { return from_f16(bits) * (1.0f / kDivisor); }
};

// 2^(bits - 128): half of an E8M0, since its levels are doubled.
struct PowerUnit {
  using Bits = uint8_t;
  static SKERRY_FN float value(Bits bits) {
    return bit_cast<float>(bits < 2 ? 0x00200000u << bits : uint32_t(bits - 1) << 23);
  }
};

// Half of an E4M3 that has no sign.
struct TinyUnit {
  using Bits = uint8_t;
  static SKERRY_FN float value(Bits bits) { return from_f16(uint16_t(bits << 7)) * 128; }
};

// One unit for the block, or else one for each group.
template <class BlockUnit, int32_t kCount = 1>
struct UnitsOnly {
  using Unit = BlockUnit;
  SKERRY_CONST bool kHasMin = false;
  SKERRY_CONST int32_t kLowestScale = 1, kScaleStep = 0;
  typename Unit::Bits units[kCount];

  template <class Pointer>
  static SKERRY_FN Scales scales(Pointer header, int32_t group) {
    return {Unit::value(header->units[kCount > 1 ? group : 0]), 1, 0.0f, 0};
  }
};

using SingleScale = UnitsOnly<HalfUnit<>>;

struct ScaleAndMin {
  using Unit = HalfUnit<>;
  SKERRY_CONST bool kHasMin = true;
  SKERRY_CONST int32_t kLowestScale = 1, kScaleStep = 0;
  uint16_t units[2];

  template <class Pointer>
  static SKERRY_FN Scales scales(Pointer header, int32_t) {
    return {from_f16(header->units[0]), 1, from_f16(header->units[1]), 1};
  }
};

// A 6-bit scale and min for each of eight groups. The first four groups have a byte for each; the last four keep their
// low nibbles in the final four bytes and their top bits above those of the first.
struct ScalesAndMins {
  using Unit = HalfUnit<>;
  SKERRY_CONST bool kHasMin = true;
  SKERRY_CONST int32_t kLowestScale = 0, kScaleStep = 1;
  uint16_t units[2];
  uint8_t packed[12];

  template <class Pointer>
  static SKERRY_FN Scales scales(Pointer header, int32_t group) {
    const int32_t a = header->packed[group & 3], b = header->packed[4 + (group & 3)],
                  nibbles = header->packed[8 + (group & 3)];
    const int32_t scale = group < 4 ? a & 63 : (nibbles & 15) | (a >> 2 & 48);
    const int32_t min = group < 4 ? b & 63 : (nibbles >> 4) | (b >> 2 & 48);
    return {from_f16(header->units[0]), scale, from_f16(header->units[1]), min};
  }
};

template <int32_t kGroups>
struct ByteScales {
  using Unit = HalfUnit<>;
  SKERRY_CONST bool kHasMin = false;
  SKERRY_CONST int32_t kLowestScale = -128, kScaleStep = 1;
  int8_t bytes[kGroups];
  uint16_t units[1];

  template <class Pointer>
  static SKERRY_FN Scales scales(Pointer header, int32_t group) {
    return {from_f16(header->units[0]), header->bytes[group], 0.0f, 0};
  }
};

// A nibble n for each group, whose scale is 2n + 1.
template <int32_t kDivisor, int32_t kGroups>
struct OddScales {
  using Unit = HalfUnit<kDivisor>;
  SKERRY_CONST bool kHasMin = false;
  SKERRY_CONST int32_t kLowestScale = 1, kScaleStep = 2;
  uint16_t units[1];
  uint8_t nibbles[kGroups / 2];

  template <class Pointer>
  static SKERRY_FN Scales scales(Pointer header, int32_t group) {
    return {Unit::value(header->units[0]), 2 * bit_field(header->nibbles, 4, group) + 1, 0.0f, 0};
  }
};

}  // namespace skerry::portable
