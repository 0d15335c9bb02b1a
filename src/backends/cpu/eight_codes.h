// A format's code() for eight weights at once, a byte for each. Compilers make vectors of most formats' code(), but not
// of those that deal out single bits or short runs, which these repack several times as fast.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>

#include "graph/type.h"

namespace skerry::cpu {

// Bit i becomes the lowest of byte i.
inline constexpr auto kSpreadBits = [] {
  std::array<uint64_t, 256> spread{};
  for (uint64_t bits = 0; bits < 256; ++bits) {
    for (int i = 0; i < 8; ++i) spread[bits] |= (bits >> i & 1) << 8 * i;
  }
  return spread;
}();

SKERRY_FN uint64_t even_signs(int seven) { return kSpreadBits[seven | portable::even_sign(seven, 7) << 7]; }

SKERRY_FN uint64_t even_signs(portable::SignsAndScale group, int eight) {
  return even_signs((group.low | uint32_t{group.high} << 16) >> eight % 4 * 7 & 127);
}

// A grid's points, with a byte for each digit.
template <auto kDigit, int kPoints, class Digits = uint64_t>
inline const auto kGrid = [] {
  std::array<Digits, kPoints> points{};
  for (int point = 0; point < kPoints; ++point) {
    for (size_t i = 0; i < sizeof(Digits); ++i) points[point] |= static_cast<Digits>(kDigit(point, i)) << 8 * i;
  }
  return points;
}();

template <auto kDigit, int kPoints>
SKERRY_FN uint64_t two_points(int first, int second) {
  return kGrid<kDigit, kPoints, uint32_t>[first] | uint64_t{kGrid<kDigit, kPoints, uint32_t>[second]} << 32;
}

SKERRY_FN uint64_t eight_nibbles(const uint8_t* bytes, int half) {
  uint64_t both;
  std::memcpy(&both, bytes, sizeof both);
  return both >> 4 * half & 0x0f0f0f0f0f0f0f0f;
}

template <class Block>
  requires std::same_as<Block, portable::Q5_0::Block> || std::same_as<Block, portable::Q5_1::Block>
SKERRY_FN uint64_t eight_codes(const Block& block, int i) {
  return eight_nibbles(block.nibbles + i % 2 * 8, i / 2) | kSpreadBits[block.top_bits[i]] << 4;
}

SKERRY_FN uint64_t eight_codes(const portable::NVFP4::Block& block, int i) {
  return eight_nibbles(block.nibbles + i / 2 * 8, i % 2);
}

SKERRY_FN uint64_t eight_codes(const portable::IQ1_S::Block& block, int i) {
  const int group = block.groups[i / 4], point = block.points[i] | (group >> i % 4 * 3 & 7) << 8;
  return kGrid<portable::iq1_grid, 2048>[point] | kSpreadBits[255] * (group >> 15 << 2);
}

SKERRY_FN uint64_t eight_codes(const portable::IQ1_M::Block& block, int i) {
  const int nibble = portable::bit_field(block.nibbles, 4, i);
  return kGrid<portable::iq1_grid, 2048>[block.points[i] | (nibble & 7) << 8] | kSpreadBits[255] * (nibble >> 3 << 2);
}

SKERRY_FN uint64_t eight_codes(const portable::IQ2_XXS::Block& block, int i) {
  const auto& group = block.groups[i / 4];
  return kGrid<portable::iq2_xxs_grid, 256>[group.points[i % 4]] | even_signs(group.rest, i) << 2;
}

SKERRY_FN uint64_t eight_codes(const portable::IQ2_XS::Block& block, int i) {
  return kGrid<portable::iq2_xs_grid, 512>[block.eights[i] & 511] | even_signs(block.eights[i] >> 9) << 2;
}

SKERRY_FN uint64_t eight_codes(const portable::IQ2_S::Block& block, int i) {
  const int point = block.points[i] | portable::bit_field(block.point_top_bits, 2, i) << 8;
  return kGrid<portable::iq2_s_grid, 1024>[point] | kSpreadBits[block.signs[i]] << 2;
}

SKERRY_FN uint64_t eight_codes(const portable::IQ3_XXS::Block& block, int i) {
  return two_points<portable::iq3_xxs_grid, 256>(block.points[2 * i], block.points[2 * i + 1]) |
         even_signs(block.groups[i / 4], i) << 3;
}

SKERRY_FN uint64_t eight_codes(const portable::IQ3_S::Block& block, int i) {
  const int tops = portable::bit_field(block.point_top_bits, 2, i);
  return two_points<portable::iq3_s_grid, 512>(block.points[2 * i] | (tops & 1) << 8,
                                               block.points[2 * i + 1] | (tops & 2) << 7) |
         kSpreadBits[block.signs[i]] << 3;
}

}  // namespace skerry::cpu
