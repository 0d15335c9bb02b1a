// How threads share out a dense output. Each takes a few elements of one row, so that it divides once for them all
// and has that many loads in flight. Neighbouring threads take neighbouring elements.
#pragma once

#include <algorithm>
#include <bit>

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/lowering.h"
#include "base/math.h"

namespace skerry::cuda {

// portable::coord_of, with as few and as narrow divisions as will do.
SKERRY_DEVICE portable::Coord place_of(int64_t index, const portable::Coord& shape) {
  if (index > INT32_MAX) return portable::coord_of<uint64_t>(index, shape);
  portable::Coord where{};
  auto rest = static_cast<uint32_t>(index);
#pragma unroll
  for (int axis = portable::kMaxRank - 1; axis > 0; --axis) {
    if (shape.axis[axis] == 1) continue;
    const auto size = static_cast<uint32_t>(shape.axis[axis]);
    const uint32_t quotient = rest < shape.axis[axis] ? 0 : rest / size;
    where.axis[axis] = rest - quotient * size;
    rest = quotient;
  }
  where.axis[0] = rest;
  return where;
}

template <int kEach>
struct Elements {
  static constexpr int kThreads = 256, kSectorElements = 8;

  // A thread's elements are `spacing` apart, from `where` on, for as long as they are less than `room` from it.
  struct Share {
    portable::Coord where;
    int64_t index;  // in the output
    int spacing, room;
  };

  // For an input that is dense along the axis before the last, a block takes a tile: its threads go a sector along a
  // row and then down that axis, so that they read whole sectors as well as write them.
  explicit Elements(const Operand& out, bool in_tiles = false)
      : pieces(out.shape.padded(1)), strides(out.strides.padded(0)), columns(pieces.axis[3]), tiled(in_tiles) {
    const uint64_t wanted = std::min<int64_t>(divide_up(columns, kEach), tiled ? kSectorElements : kThreads);
    spacing_shift = std::bit_width(wanted - 1);
    pieces.axis[3] = divide_up(columns, int64_t{kEach} << spacing_shift);
    count = out.shape.rows() * pieces.axis[3];
    if (tiled) std::swap(pieces.axis[2], pieces.axis[3]);
  }

  LaunchShape launch_shape() const { return {dim3(divide_up(count << spacing_shift, kThreads)), kThreads}; }

  // A thread with nothing to do gets no room.
  SKERRY_DEVICE Share share() const {
    const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x, piece = thread >> spacing_shift;
    const int spacing = 1 << spacing_shift;
    portable::Coord where = place_of(piece, pieces);
    if (tiled) where = {{where.axis[0], where.axis[1], where.axis[3], where.axis[2]}};
    where.axis[3] = where.axis[3] * (kEach * spacing) + (threadIdx.x & (spacing - 1));
    const int64_t left = piece < count ? columns - where.axis[3] : 0;
    return {where, portable::offset_of(where, strides), spacing,
            static_cast<int>(left < kEach * spacing ? left : kEach * spacing)};
  }

  portable::Coord pieces;  // the output's shape, with each row counted in pieces of kEach * spacing elements
  portable::Coord strides;
  int64_t columns, count;
  int spacing_shift;
  bool tiled;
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
