// How threads share out a dense output. Each takes a few elements of one row, so that it divides once for them all
// and has that many loads in flight. Neighbouring threads take neighbouring elements.
#pragma once

#include <algorithm>
#include <bit>

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/lowering.h"
#include "base/math.h"

namespace skerry::cuda {

template <int kEach>
struct Elements {
  static constexpr int kThreads = 256;

  // A thread's elements are `spacing` apart, from `where` on, for as long as they are less than `room` from it.
  struct Share {
    portable::Coord where;
    int64_t index;  // in the output
    int spacing, room;
  };

  Elements() = default;
  explicit Elements(const Shape& out) : pieces(out.padded(1)), columns(pieces.axis[3]) {
    const uint64_t wanted = std::min<int64_t>(divide_up(columns, kEach), kThreads);
    spacing_shift = std::bit_width(wanted - 1);
    pieces.axis[3] = divide_up(columns, int64_t{kEach} << spacing_shift);
    count = out.rows() * pieces.axis[3];
  }

  LaunchShape launch_shape() const { return {dim3(divide_up(count << spacing_shift, kThreads)), kThreads}; }

  // A thread with nothing to do gets no room.
  SKERRY_DEVICE Share share() const {
    const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x, piece = thread >> spacing_shift;
    const int spacing = 1 << spacing_shift;
    portable::Coord where =
        count <= UINT32_MAX ? portable::coord_of<uint32_t>(piece, pieces) : portable::coord_of<uint64_t>(piece, pieces);
    where.axis[3] = where.axis[3] * (kEach * spacing) + (threadIdx.x & (spacing - 1));
    const int64_t row = (where.axis[0] * pieces.axis[1] + where.axis[1]) * pieces.axis[2] + where.axis[2];
    const int64_t left = piece < count ? columns - where.axis[3] : 0;
    return {where, row * columns + where.axis[3], spacing,
            static_cast<int>(left < kEach * spacing ? left : kEach * spacing)};
  }

  portable::Coord pieces;  // the output's shape, with each row counted in pieces of kEach * spacing elements
  int64_t columns, count;
  int spacing_shift;
};

// A step as its kernel takes it. One more input than the op counts leaves room for a scan's state.
template <class Op, class Out, class Layout>
struct Problem {
  Op op;
  portable::Source inputs[Op::kInputs + 1];
  Out* out;
  Layout layout;
};

template <class Out, class Op, class AnyStep, class Layout>
Problem<Op, Out, Layout> problem_of(const Op& op, const AnyStep& step, const Layout& layout, const Lowering& lowering) {
  Problem<Op, Out, Layout> p{op, {}, lowering.address<Out>(step.out), layout};
  for (size_t i = 0; i < step.inputs.size(); ++i)
    p.inputs[i] = input_at(lowering.address<void>(step.inputs[i]), step.inputs[i]);
  return p;
}

}  // namespace skerry::cuda
