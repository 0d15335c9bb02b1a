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

}  // namespace skerry::cpu
