// Where things lie in a unit of packed_layout.h.
#pragma once

#include <type_traits>

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/packed_layout.h"

namespace skerry::cuda {

template <class Format, class Visitor>
SKERRY_DEVICE void visit_own_form(Visitor& visitor) {
  if constexpr (kernel_type_of<KeptForm<Format>>() == Type{Format::kId}) {
    visitor(KeptForm<Format>{});
  } else {
    __builtin_unreachable();
  }
}

// Calls the visitor with the form of a PackedMatrix's type.
template <class Visitor>
SKERRY_DEVICE void visit_format_on_device(Type type, Visitor visitor) {
  switch (type) {
#define SKERRY_ENTRY(Format) \
  case Type::Format:         \
    return visit_own_form<portable::Format>(visitor);
    SKERRY_FORMATS(SKERRY_ENTRY)
#undef SKERRY_ENTRY
    default:
      __builtin_unreachable();
  }
}

// A quad is four of a run's codes, a byte each. Each eight weights make two quads, in the order of nibble_of().
constexpr int kRunQuads = 8;
constexpr int quad_of(int weight) { return weight / 8 * 2 + nibble_of(weight) / 4; }
constexpr int byte_of(int weight) { return nibble_of(weight) % 4; }

// A lane has a run of 32 weights in each of its two rows. Quantised, a row is kBits words. Floats lie in fragment
// order.
template <class Form>
struct Unit {
  static constexpr int kSlices = geometry_of<Form>().slices, kWords = geometry_of<Form>().lane_words;
  static constexpr int kColumns = geometry_of<Form>().unit_columns(), kBytes = geometry_of<Form>().unit_bytes();
  static constexpr int kSliceBytes = geometry_of<Form>().slice_bytes();
  static constexpr int kHeaderBytes = geometry_of<Form>().header_bytes;
  static constexpr int kSliceSteps = geometry_of<Form>().slice_columns / 16;

  static SKERRY_DEVICE int slice_offset(int slice) { return slice * (kSliceBytes + kHeaderBytes); }

  // In a slice: vectors of four words for each lane, and then any that are left.
  static SKERRY_DEVICE int word_offset(int lane, int word) {
    return word / 4 * 16 * kWarpSize + lane * (word / 4 < kWords / 4 ? 16 : kWords % 4 * 4) + word % 4 * 4;
  }

  // Among the unit's headers. `column` counts from the start of the unit.
  static SKERRY_DEVICE int header_index(int row, int column) {
    constexpr int kBlocks = kColumns / Form::kWeights;
    return (row % 2 * 8 + row / 2) * kBlocks + (kBlocks > 1 ? column / Form::kWeights : 0);
  }

  // Where bit b of a quad's first linear code lies among a row's words. A byte holds as many whole codes as fit, and
  // the last quads are strung through the bits that those leave.
  static SKERRY_DEVICE int quad_bit(int quad, int b) {
    constexpr int kInAByte = 8 / Form::kBits, kLeft = 8 % Form::kBits;
    if constexpr (kLeft > 0) {
      const int strung = (quad - kInAByte * Form::kBits) * Form::kBits + b;
      if (strung >= 0) return strung / kLeft * 32 + 8 - kLeft + strung % kLeft;
    }
    return quad / kInAByte * 32 + quad % kInAByte * Form::kBits + b;
  }

  // The same for code i of any form. A table's codes have a nibble each, as a byte permutation takes them. And of FP4's
  // four pairs in a word, two lie as in the top byte of an f16, and the others in the gaps.
  static SKERRY_DEVICE int code_bit(int i, int b) {
    if constexpr (kIsFp4<Form>) {
      const int byte = i / 8 * 4 + i % 2 * 2 + 1 - i / 2 % 2;
      return 8 * byte + (i % 8 < 4 ? (b < 3 ? 1 + b : 7) : (b < 3 ? 4 + b : 0));
    } else if constexpr (Form::Levels::kIsTable) {
      static_assert(Form::kBits == 4);
      return i / 8 * 32 + 4 * nibble_of(i) + b;
    } else {
      return quad_bit(quad_of(i), b) + 8 * byte_of(i);
    }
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
  if constexpr (kWords % 4 == 2) {
    const uint2 two = reinterpret_cast<const uint2*>(slice + (kWords - 2) * 4 * kWarpSize)[lane];
    words[kWords - 2] = two.x, words[kWords - 1] = two.y;
  } else if constexpr (kWords % 4 == 3) {
    const uint3 three = reinterpret_cast<const uint3*>(slice + (kWords - 3) * 4 * kWarpSize)[lane];
    words[kWords - 3] = three.x, words[kWords - 2] = three.y, words[kWords - 1] = three.z;
  }
}

}  // namespace skerry::cuda
