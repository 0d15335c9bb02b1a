// The one layout in which a matrix lives on the card, for decoding and for prompts. It holds the codes and
// headers of the format's form.
//
// Rows come in tiles of 16, padded with zeros, and a tile is a row of units. Lane 4g + t of a warp works on rows 2g
// and 2g + 1, and on columns [32t, 32t + 32) of each span of 128. So it meets whole groups, and unpacks no scale that
// another lane unpacks too. The tensor cores see the columns in another order than the file's, and activations are
// put in that same order.
//
// A unit is the least that holds whole blocks. It has one or two slices, each of which holds every lane's words for a
// few tensor-core steps. The blocks' headers follow the first slice, so that either slice is contiguous with them.
//
// With a grid, a lane has its runs' own words of a GridBlock. In place of the headers, each shared word and then the
// unit comes for all rows in turn. For TQ1_0, see kernels/ternary.cuh.
#pragma once

#include <cstdint>
#include <type_traits>

#include "graph/grid_block.h"
#include "graph/kept_form.h"

namespace skerry::cuda {

constexpr int kTileRows = 16, kSpanColumns = 128;
constexpr int kMaxExperts = 4096;

// Its levels are twice an E2M1, whose bits need only be put in place in an f16.
template <class Form>
constexpr bool kIsFp4 = requires { requires std::is_same_v<typename Form::Levels, portable::Fp4Levels>; };

template <class Form>
constexpr bool kIsTernary = std::is_same_v<Form, Ternary>;

// Whether its levels can be had cheaply as bytes (kernels/unit.cuh).
template <class Form>
constexpr bool kHasQuads = Form::kQuantised && !kIsFp4<Form>;

struct Geometry {
  int slice_columns, slices;
  int lane_words;    // in a slice
  int header_bytes;  // in a unit

  constexpr int unit_columns() const { return slice_columns * slices; }
  constexpr int slice_bytes() const { return lane_words * 4 * 32; }
  constexpr int unit_bytes() const { return slice_bytes() * slices + header_bytes; }
};

template <class Form>
constexpr Geometry geometry_of() {
  if constexpr (OnGrid<Form>) {
    using Block = GridBlock<Form>;
    return {kSpanColumns, 2, 2 * Block::kOwnWords, kTileRows * (4 * Block::kSharedWords + Block::kUnitBytes)};
  } else if constexpr (kIsTernary<Form>) {
    return {kSpanColumns, 2, 3, kTileRows * static_cast<int>(sizeof(typename Form::Header)) + 2 * 32};
  } else if constexpr (Form::kQuantised) {
    const int slices = Form::kWeights > kSpanColumns ? Form::kWeights / kSpanColumns : 1;
    const int headers = kTileRows * slices * kSpanColumns / Form::kWeights;
    return {kSpanColumns, slices, 2 * Form::kBits, headers * static_cast<int>(sizeof(typename Form::Header))};
  } else {
    return {kSpanColumns / 2, 1, 8 * static_cast<int>(sizeof(typename Form::Block)), 0};
  }
}

inline Geometry geometry_of(Type type) {
  return visit_kept_form(type, []<class Form>(Form) { return geometry_of<Form>(); });
}

// Kernels have one branch for each form, under the first type that has it.
template <class Form>
constexpr Type kernel_type_of() {
#define SKERRY_ENTRY(Format) std::is_same_v<Form, KeptForm<portable::Format>> ? Type::Format:
  return SKERRY_FORMATS(SKERRY_ENTRY) Type::I32;
#undef SKERRY_ENTRY
}

inline Type kernel_type_of(Type type) {
  return visit_kept_form(type, []<class Form>(Form) { return kernel_type_of<Form>(); });
}

// Empty for a type with no grid.
inline std::span<const uint32_t> grid_words(Type type) {
  return visit_form(type, []<class Form>(Form) -> std::span<const uint32_t> {
    if constexpr (OnGrid<Form>) return kGridWords<typename Form::Grid::Points>;
    return {};
  });
}

// Experts' matrices follow each other, each in whole tiles.
struct PackedMatrix {
  const unsigned char* data;
  Type type;  // from kernel_type_of()
  int32_t rows;
  int32_t tile_bytes;
  // Kernels unpack to f16. Weights are multiplied by this power of two on the way, to use the best of f16's range.
  float gain;

  constexpr int tiles() const { return static_cast<uint32_t>(rows + kTileRows - 1) / kTileRows; }
  constexpr const unsigned char* tile(int index, int expert = 0) const {
    return data + static_cast<size_t>(expert * tiles() + index) * tile_bytes;
  }
};

}  // namespace skerry::cuda
