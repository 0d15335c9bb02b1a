// How threads share out dense rows. A group of lanes takes a row, or a piece of a long one, and passes over it in
// stretches of which each lane holds a few quads in registers. A block holds as many groups as fill it.
#pragma once

#include <algorithm>
#include <bit>

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"
#include "base/math.h"

namespace skerry::cuda {

struct RowGroups {
  static constexpr int kQuads = 4, kEach = 4 * kQuads, kLeastThreads = 256, kMostThreads = 512;

  // Whole rows. A few rows get more lanes than they need, as they leave the card idle and only latency counts.
  RowGroups(int64_t row_count, int64_t column_count, const Card& card)
      : rows(row_count), columns(column_count), piece_columns(column_count) {
    const int each = rows <= card.multiprocessors && columns > kEach * kWarpSize ? kEach / 2 : kEach;
    lane_shift = std::bit_width<uint64_t>(std::clamp<int64_t>(divide_up(columns, each), 1, kMostThreads) - 1);
  }

  // Each piece is that many stretches, and gets a block.
  void cut(int64_t stretches) {
    lane_shift = std::countr_zero<uint32_t>(kLeastThreads);
    piece_columns = stretches * stretch();
    pieces = static_cast<uint32_t>(divide_up(columns, piece_columns));
  }

  // Where long rows are too few to fill the card, and a launch for each pass costs less than that.
  void cut_if_few(const Card& card) {
    if (columns <= 4 * kEach * kMostThreads || rows >= 2 * card.multiprocessors) return;
    cut(divide_up(columns, divide_up(16 * card.multiprocessors, rows) * kEach * kLeastThreads));
  }

  LaunchShape launch_shape() const {
    const int threads = std::max(lanes(), int{kLeastThreads});
    return {dim3(divide_up(rows * pieces << lane_shift, threads)), dim3(threads)};
  }

  constexpr int lanes() const { return 1 << lane_shift; }
  constexpr int stretch() const { return kEach << lane_shift; }

  int64_t rows, columns, piece_columns;
  uint32_t pieces = 1;
  int lane_shift;
  bool backwards = false;  // through the pieces, to start with what the last launch left in the cache
};

// A thread's place. Groups past the last row go through the motions on that row, and must store nothing.
struct RowGroup {
  SKERRY_DEVICE explicit RowGroup(const RowGroups& all) : lanes(all.lanes()), lane(threadIdx.x & (lanes - 1)) {
    const int64_t group = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> all.lane_shift;
    const uint32_t block = all.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    row = all.pieces == 1 ? group : block / all.pieces;
    piece = all.pieces == 1 ? 0 : block % all.pieces;
    present = row < all.rows;
    row = min(row, all.rows - 1);
    begin = piece * all.piece_columns;
    end = min(all.columns, begin + all.piece_columns);
  }

  // Of a lane's quad, from the start of a stretch.
  SKERRY_DEVICE int offset(int quad) const { return 4 * (quad * lanes + lane); }
  SKERRY_DEVICE int length_from(int64_t start) const { return min(end - start, int64_t{RowGroups::kEach} * lanes); }

  // Every thread of the block must call it, and all of a group get its result.
  template <class T, class Combine>
  SKERRY_DEVICE T reduce(T value, T identity, Combine combine) const {
    if (lanes < kWarpSize) {
      for (int apart = 1; apart < lanes; apart *= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, apart));
      return value;
    }
    value = warp_reduce(value, combine);
    return lanes == kWarpSize ? value : warp_reduce(of_warps(value, identity), combine);
  }

  // Lane w gets what the last lane of the group's warp w gave.
  template <class T>
  SKERRY_DEVICE T of_warps(T value, T identity) const {
    __shared__ T given[kWarpSize];
    __syncthreads();
    if (lane_index() == kWarpSize - 1) given[threadIdx.x / kWarpSize] = value;
    __syncthreads();
    return lane_index() < lanes / kWarpSize ? given[(threadIdx.x - lane) / kWarpSize + lane_index()] : identity;
  }

  int lanes, lane;
  int64_t row, piece, begin, end;
  bool present;
};

template <class T>
struct alignas(4 * sizeof(T)) Quad {
  T of[4];
};

template <class T>
SKERRY_DEVICE bool is_aligned(const T* first) {
  return reinterpret_cast<uintptr_t>(first) % sizeof(Quad<T>) == 0;
}

// No branch lies between the loads, so that all are in flight together. Elements past `length` are zeros.
template <class T>
SKERRY_DEVICE void load_stretch(const RowGroup& group, const T* start, int length, Quad<T> (&quads)[RowGroups::kQuads],
                                int64_t stride = 1) {
  if (stride == 1 && length % 4 == 0 && is_aligned(start)) {
#pragma unroll
    for (int i = 0; i < RowGroups::kQuads; ++i) {
      quads[i] = group.offset(i) < length ? *reinterpret_cast<const Quad<T>*>(start + group.offset(i)) : Quad<T>{};
    }
  } else {
#pragma unroll
    for (int i = 0; i < RowGroups::kEach; ++i) {
      const int at = group.offset(i / 4) + i % 4;
      quads[i / 4].of[i % 4] = at < length ? start[at * stride] : 0;
    }
  }
}

SKERRY_DEVICE void store_quad(const Quad<float>& quad, int room, float* first) {
  if (room >= 4 && is_aligned(first)) {
    *reinterpret_cast<Quad<float>*>(first) = quad;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < room) first[i] = quad.of[i];
  }
}

}  // namespace skerry::cuda
