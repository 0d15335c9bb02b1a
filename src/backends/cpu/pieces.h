// How the generic launchers share out an output, and find its inputs.
#pragma once

#include "backends/cpu/launch.h"

namespace skerry::cpu {

using portable::Coord;
using portable::kMaxInputs;
using portable::Source;

inline constexpr int64_t kLargeElements = 1 << 21;  // an output that would not stay in a core's share of the caches

using Sources = std::array<Source, kMaxInputs + 1>;  // and a scan's state

inline Sources sources_of(const std::vector<Operand>& inputs, const Frame& frame) {
  Sources sources{};
  for (size_t i = 0; i < inputs.size(); ++i) sources[i] = input_at(frame.at<void>(inputs[i]), inputs[i]);
  return sources;
}

// Shares out a dense output, and calls piece(where, count, index, thread) on stretches that lie within one row.
template <class Piece>
void for_pieces(const Frame& frame, const Shape& out, int64_t cost, int64_t longest, const Piece& piece) {
  const Coord shape = out.padded(1);
  frame.for_ranges(out.elements(), cost, [&](int64_t begin, int64_t end, int thread) {
    Coord where = portable::coord_of(begin, shape);
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min({end - begin, shape.axis[3] - where.axis[3], longest});
      piece(where, count, begin, thread);
      where.axis[3] += count;
      for (int axis = 3; axis > 0 && where.axis[axis] == shape.axis[axis]; --axis) {
        where.axis[axis] = 0;
        ++where.axis[axis - 1];
      }
    }
  });
}

template <class T>
void gather(const T* first, int64_t stride, int64_t count, T* __restrict out) {
  if (stride == 1) {
    std::copy_n(first, count, out);
  } else if (stride == 0) {
    std::fill_n(out, count, *first);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = first[i * stride];
  }
}

// Kernels see only dense arrays, so any other stretch of a row is first copied to `room`.
template <class T>
const T* staged(const Source& input, Coord where, int64_t count, T* room) {
  if (input.strides.axis[3] == 1) return input.address<T>(where);
  if (count > 0) gather(input.address<T>(where), input.strides.axis[3], count, room);
  return room;
}

}  // namespace skerry::cpu
