// The search for scales that all quantised formats share. See portable/form.h for the terms.
#pragma once

#include <cstdint>

namespace skerry {

// The values that a format can take.
struct Ladder {
  int group;             // weights in a group
  int groups_per_block;  // that share a unit
  int codes, zero;
  int largest_scale;  // 1 where a group's step is the unit itself
  bool has_min;       // then scales and mins are unsigned, and otherwise scales are signed

  // A min that is a unit of its own has a sign.
  constexpr bool has_signed_min() const { return has_min && largest_scale == 1; }
};

// Groups are fitted side by side, one in each SIMD lane. A tile is a whole number of blocks in every format.
inline constexpr int kTileGroups = 16;
inline constexpr int kMaxTileWeights = 32 * kTileGroups;

// One entry for each group, and one code for each weight. The units are exact in f16.
struct TileFit {
  alignas(64) float unit[kTileGroups], scale[kTileGroups], min_unit[kTileGroups], min[kTileGroups];
  alignas(64) uint8_t codes[kMaxTileWeights];
  uint16_t stored_unit[kTileGroups], stored_min_unit[kTileGroups];  // stretched, in f16, at each block's first group
};

// Makes the sum of importance * error^2 small. `values` are finite, and `importance` is positive.
void fit_tile(const Ladder& ladder, const float* values, const float* importance, TileFit& fit);

}  // namespace skerry
