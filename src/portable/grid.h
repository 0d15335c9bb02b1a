// In a grid format, four or eight weights are one point of a grid. A weight's code is its digit of that point, under a
// top bit that is its mark. Beside what format.h lists, such a format has:
//
//   point(block, i)   the index of the block's i-th point
//   marks(block, i)   the marks of its i-th eight weights, from the lowest bit
//
// And a grid's Points have kWeights, kIndexBits, and digit(point, i).
#pragma once

#include "portable/format.h"

namespace skerry::portable {

enum class Marks {
  signs,
  even_signs,  // an even number of each eight are negative
  shift_by_point,
  shift_by_group,
};

template <class GridPoints, Marks kGridMarks>
struct Grid {
  using Points = GridPoints;
  SKERRY_CONST Marks kMarks = kGridMarks;
};

template <class Format>
SKERRY_FN int32_t grid_code(const SKERRY_MEMORY typename Format::Block& block, int32_t i) {
  using Points = typename Format::Form::Grid::Points;
  const int32_t digit = Points::digit(Format::point(block, i / Points::kWeights), i % Points::kWeights);
  return digit | (Format::marks(block, i / 8) >> i % 8 & 1) << (Format::Form::kBits - 1);
}

// Adds the eighth to seven even signs.
SKERRY_FN int32_t even_signs(int32_t seven) {
  constexpr int32_t kNibbleParities = 0x6996;
  return seven | (kNibbleParities >> ((seven ^ seven >> 4) & 15) & 1) << 7;
}

// For 32 weights: four times seven signs, and then four bits of a scale.
struct SignsAndScale {
  uint16_t low, high;

  SKERRY_FN int32_t signs(int32_t eight) const SKERRY_MEMORY {
    return even_signs(int32_t((low | uint32_t(high) << 16) >> eight * 7 & 127));
  }
  SKERRY_FN int32_t scale() const SKERRY_MEMORY { return high >> 12; }
};

}  // namespace skerry::portable
