// How a head is quantised for a cache of Q8_0 (8 bits) or Q4_0 (4 bits). Each block of 32 elements gets an f16 unit,
// and each element the nearest whole number of units. Every back end stores these same values, in any layout.
#pragma once

#include "portable/formats/q4_0.h"
#include "portable/formats/q8_0.h"
#include "portable/math.h"

namespace skerry::portable {

SKERRY_CONST int32_t kCacheBlock = 32;

// A few elements of a head are far larger than the rest, and would leave those few levels. So a head is first mixed:
// each group of `width` elements is multiplied by a Hadamard matrix, over `width`. No element grows, mixing twice gives
// the head over `width`, and the product of two mixed heads is that much smaller than theirs.
//
// Pairs that are 1 apart are mixed first, then those 2 apart and so on. This is an element's share of its pair.
SKERRY_FN float mixed_with(float own, float other, bool is_later) {
  return (is_later ? other - own : own + other) * 0.5f;
}

SKERRY_FN void mix_groups(SKERRY_OWN float* x, int32_t count, int32_t width) {
  SKERRY_UNROLLED for (int32_t distance = 1; distance < count; distance *= 2) {
    if (distance >= width) return;
    SKERRY_UNROLLED for (int32_t first = 0; first < count; first += 2 * distance) {
      SKERRY_UNROLLED for (int32_t i = 0; i < distance; ++i) {
        const float early = x[first + i], late = x[first + distance + i];
        x[first + i] = mixed_with(early, late, false);
        x[first + distance + i] = mixed_with(late, early, true);
      }
    }
  }
}

// A block's largest key picks its extreme: the greatest magnitude, the negative one in a tie, or else a NaN.
SKERRY_FN uint32_t extreme_key(float x) {
  const uint32_t bits = bit_cast<uint32_t>(x);
  return bits << 1 | bits >> 31;
}

// Four bits are too few to waste the lowest level, so there the unit's sign puts the extreme on it.
template <int32_t kBits>
SKERRY_FN uint16_t cache_unit(uint32_t largest_key) {
  const float extreme = bit_cast<float>(largest_key >> 1 | largest_key << 31);
  return to_f16(kBits == 8 ? fabs(extreme) * (1.0f / 127) : extreme * -0.125f);
}

// Ties go up. The products with the unit are exact, so they put right a GPU's approximate division.
template <int32_t kBits, class V>
SKERRY_FN V cache_level(V x, float unit) {
  const float size = fabs(unit), half_range = float(1 << (kBits - 1));
  const V y = unit < 0 ? V(0.0f) - x : x, guess = floor(y * V(1 / size) + V(0.5f));
  const V level = select(y >= (guess + V(0.5f)) * V(size), guess + V(1.0f),
                         select(y < (guess - V(0.5f)) * V(size), guess - V(1.0f), guess));
  return size > 0 && size < INFINITY ? clamped(level, -half_range, half_range - 1) : V(0.0f);
}

template <int32_t kBits>
SKERRY_FN uint16_t cache_unit_of(const SKERRY_OWN float* block) {
  uint32_t largest = 0;
  for (int32_t i = 0; i < kCacheBlock; ++i) largest = extreme_key(block[i]) > largest ? extreme_key(block[i]) : largest;
  return cache_unit<kBits>(largest);
}

// As a file's block.
SKERRY_FN void pack_levels(const SKERRY_OWN float* levels, SKERRY_MEMORY Q8_0::Block& block) {
  for (int32_t i = 0; i < kCacheBlock; ++i) block.levels[i] = int8_t(levels[i]);
}

SKERRY_FN void pack_levels(const SKERRY_OWN float* levels, SKERRY_MEMORY Q4_0::Block& block) {
  for (int32_t i = 0; i < kCacheBlock / 2; ++i) block.nibbles[i] = uint8_t(levels[i] + 8 + 16 * (levels[i + 16] + 8));
}

template <class Format>
SKERRY_FN void quantise_for_cache(const SKERRY_OWN float* x, SKERRY_MEMORY typename Format::Block& block) {
  const uint16_t unit = cache_unit_of<Format::Form::kBits>(x);
  float levels[kCacheBlock];
  for (int32_t i = 0; i < kCacheBlock; ++i) levels[i] = cache_level<Format::Form::kBits>(x[i], from_f16(unit));
  block.header.units[0] = unit;
  pack_levels(levels, block);
}

}  // namespace skerry::portable
