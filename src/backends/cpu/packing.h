// Converts between a file's rows and the bands of layout.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/type.h"

namespace skerry::cpu {

inline constexpr int kMaxBandRows = 32;

struct BandShape {
  Type type;
  int rows;  // a multiple of 8
  int64_t columns;

  size_t bytes() const;
};

// Packs `rows` dense rows, which may be fewer than the band has.
void pack_band(const BandShape& shape, const std::byte* source, int rows, std::byte* band);

void unpack_row(const BandShape& shape, const std::byte* band, int row, float* out);

}  // namespace skerry::cpu
