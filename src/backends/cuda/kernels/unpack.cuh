// Reads the layout of packed_layout.h into tensor-core fragments, for every format.
#pragma once

#include <type_traits>

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/packed_layout.h"

namespace skerry::cuda {

template <class Visitor>
SKERRY_DEVICE void visit_format_on_device(Type type, Visitor visitor) {
  switch (type) {
#define SKERRY_ENTRY(Format) \
  case Type::Format:         \
    return visitor(portable::Format{});
    SKERRY_FORMATS(SKERRY_ENTRY)
#undef SKERRY_ENTRY
    default:
      __builtin_unreachable();
  }
}

// Where things lie in a unit. A lane has a run of 32 weights in each of its two rows, which makes 16 pairs a row.
// Quantised, a row is kBits words: their low halves are a bit stream of the pairs' first codes, their high halves of
// the second ones. Floats lie in fragment order.
template <class Format>
struct Unit {
  static constexpr int kSlices = geometry_of<Format>().slices, kWords = geometry_of<Format>().lane_words;
  static constexpr int kColumns = geometry_of<Format>().unit_columns(), kBytes = geometry_of<Format>().unit_bytes();
  static constexpr int kSliceBytes = geometry_of<Format>().slice_bytes();
  static constexpr int kHeaderBytes = geometry_of<Format>().header_bytes;
  static constexpr int kSliceSteps = geometry_of<Format>().slice_columns / 16;

  static SKERRY_DEVICE int slice_offset(int slice) { return slice * (kSliceBytes + kHeaderBytes); }

  // In a slice: vectors of four words for each lane, and then any two that are left.
  static SKERRY_DEVICE int word_offset(int lane, int word) {
    return word / 4 * 16 * kWarpSize + lane * (word / 4 < kWords / 4 ? 16 : 8) + word % 4 * 4;
  }

  // Among the unit's headers. `column` counts from the start of the unit.
  static SKERRY_DEVICE int header_index(int row, int column) {
    constexpr int kBlocks = kColumns / Format::kWeights;
    return (row % 2 * 8 + row / 2) * kBlocks + (kBlocks > 1 ? column / Format::kWeights : 0);
  }

  // Among a lane's floats in a span, for weight i of its run in `row`.
  static SKERRY_DEVICE int float_index(int row, int i) { return i / 2 * 4 + row % 2 * 2 + i % 2; }
};

template <int kWords>
SKERRY_DEVICE void load_lane_words(const unsigned char* slice, int lane, uint32_t (&words)[kWords]) {
#pragma unroll
  for (int i = 0; i + 4 <= kWords; i += 4) {
    const uint4 four = reinterpret_cast<const uint4*>(slice + i * 4 * kWarpSize)[lane];
    words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
  }
  if constexpr (kWords % 4 != 0) {
    const uint2 two = reinterpret_cast<const uint2*>(slice + (kWords - 2) * 4 * kWarpSize)[lane];
    words[kWords - 2] = two.x, words[kWords - 1] = two.y;
  }
}

// A code of up to 11 bits, read as an f16, is that integer times 2^-24. So one mask and one multiply-add turn two
// codes into two weights. A matrix's gain keeps scale * 2^24 within f16.
template <class Format>
class QuantisedSlice {
 public:
  SKERRY_DEVICE QuantisedSlice(const unsigned char* codes, const unsigned char* headers, int slice, int lane,
                               float gain) {
    load_lane_words(codes, lane, words_);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int index = Unit<Format>::header_index(lane / 4 * 2 + row, (lane & 3) * 32);
      const auto& header = reinterpret_cast<const typename Format::Header*>(headers)[index];
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        const int group = (slice * 4 + (lane & 3)) * kGroups + i;
        const portable::Scales s = Format::scales(header, group & (Format::kWeights / Format::kGroup - 1));
        const float scale = s.unit * (gain * 0x1p24f) * static_cast<float>(s.scale);
        float offset = Format::kZero == 0 ? -0.0f : scale * (Format::kZero * -0x1p-24f);
        if constexpr (Format::kHasMin) offset -= s.min_unit * gain * static_cast<float>(s.min);
        affine_[row][i] = __floats2half2_rn(scale, offset);
      }
    }
  }

  SKERRY_DEVICE uint4 fragment(int step) const {
    return {pair(0, 2 * step), pair(1, 2 * step), pair(0, 2 * step + 1), pair(1, 2 * step + 1)};
  }

 private:
  static constexpr int kBits = Format::kBits, kGroups = 32 / Format::kGroup;

  // `index` is known when compiling, so all but the masks, shifts and the multiply-add folds away.
  SKERRY_DEVICE uint32_t pair(int row, int index) const {
    constexpr uint32_t kBothHalves = 0x00010001, kMask = (1 << kBits) - 1;
    const int word = row * kBits + index * kBits / 16, bit = index * kBits % 16;
    const half2 affine = affine_[row][2 * index / Format::kGroup];
    half2 scale = __low2half2(affine);
    uint32_t codes;
    if (bit + kBits > 16) {
      const uint32_t low_mask = (1 << (16 - bit)) - 1;
      codes = (words_[word] >> bit & low_mask * kBothHalves) |
              (words_[word + 1] << (16 - bit) & (kMask ^ low_mask) * kBothHalves);
    } else {
      // Where it can, a code stays where it is in its byte, and the scale shrinks to match.
      const int raised = bit % 8 + kBits <= 11 ? bit % 8 : 0;
      codes = words_[word] >> (bit - raised) & (kMask << raised) * kBothHalves;
      if (raised != 0) scale = __hmul2(scale, as_half2(((15 - raised) << 10) * kBothHalves));
    }
    return as_bits(__hfma2(as_half2(codes), scale, __high2half2(affine)));
  }

  uint32_t words_[2 * kBits];
  half2 affine_[2][kGroups];
};

template <class Format>
class FloatSlice {
 public:
  SKERRY_DEVICE FloatSlice(const unsigned char* values, const unsigned char*, int, int lane, float gain)
      : vectors_(reinterpret_cast<const uint4*>(values) + lane), gain_(gain) {}

  SKERRY_DEVICE uint4 fragment(int step) const {
    if constexpr (std::is_same_v<Format, portable::F16>) {
      return vectors_[step * kWarpSize];
    } else {
      constexpr int kVectors = sizeof(typename Format::Block) / 2;
      uint4 vectors[kVectors];
#pragma unroll
      for (int i = 0; i < kVectors; ++i) vectors[i] = vectors_[(step * kVectors + i) * kWarpSize];
      typename Format::Block values[8];
      memcpy(values, vectors, sizeof values);
      const auto pair = [&](int i) {
        return pack_halves(Format::value(values[2 * i]) * gain_, Format::value(values[2 * i + 1]) * gain_);
      };
      return {pair(0), pair(1), pair(2), pair(3)};
    }
  }

 private:
  const uint4* vectors_;
  float gain_;
};

// A lane's part of one slice in shared memory. fragment(step) gives the A operand, times the gain.
template <class Format>
using Slice = std::conditional_t<Format::kQuantised, QuantisedSlice<Format>, FloatSlice<Format>>;

}  // namespace skerry::cuda
