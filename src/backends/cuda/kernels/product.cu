// Products of computed tensors, in f32 and with any strides.
#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/lowering.h"
#include "base/math.h"

namespace skerry::cuda {
namespace {

using portable::Coord;

// A block is a square of threads, and each has kQuads by kQuads patches of four by four sums.
constexpr int kSide = 16, kThreads = kSide * kSide, kDepth = 16, kQuadSpan = 4 * kSide;

struct Product {
  portable::Source a, b;
  float* out;
  Coord tiles;
};

// One thread's part in bringing kDepth steps of a matrix to shared memory. Threads run along its denser axis.
template <int kTile>
struct Loader {
  static constexpr int kEach = kTile * kDepth / kThreads;

  SKERRY_DEVICE Loader(const float* first, int64_t lines_left, int64_t line_stride, int64_t depth_stride) {
    const bool along_depth = depth_stride == 1;
    line = along_depth ? threadIdx.x / kDepth : threadIdx.x % kTile;
    depth = along_depth ? threadIdx.x % kDepth : threadIdx.x / kTile;
    line_step = along_depth ? kThreads / kDepth : 0;
    depth_step = along_depth ? 0 : kThreads / kTile;
    lines = lines_left < kTile ? static_cast<int>(lines_left) : kTile;
    source = first + line * line_stride + depth * depth_stride;
    step = line_step * line_stride + depth_step * depth_stride;
    advance = kDepth * depth_stride;
  }

  SKERRY_DEVICE void fetch(int64_t depth_left) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      values[i] = line + i * line_step < lines && depth + i * depth_step < depth_left ? source[i * step] : 0;
    }
    source += advance;
  }

  SKERRY_DEVICE void store(float (&tile)[kDepth][kTile + 4]) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) tile[depth + i * depth_step][line + i * line_step] = values[i];
  }

  const float* source;
  int64_t step, advance;
  int line, depth, line_step, depth_step, lines;
  float values[kEach];
};

// Which of a tile's rows or columns is a thread's i-th.
SKERRY_DEVICE int line_of(int thread, int i) { return i / 4 * kQuadSpan + 4 * thread + i % 4; }

template <int kCount>
SKERRY_DEVICE void read_lines(const float* lines, int thread, float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 quad = *reinterpret_cast<const float4*>(lines + line_of(thread, i));
    values[i] = quad.x, values[i + 1] = quad.y, values[i + 2] = quad.z, values[i + 3] = quad.w;
  }
}

template <int kQuads>
__global__ void __launch_bounds__(kThreads) multiply_tiles(const __grid_constant__ Product p) {
  constexpr int kTile = kQuads * kQuadSpan, kOwn = 4 * kQuads;
  __shared__ __align__(16) float a_tile[kDepth][kTile + 4];
  __shared__ __align__(16) float b_tile[kDepth][kTile + 4];
  follow_previous_kernel();
  const Coord tile = portable::coord_of<uint32_t>(blockIdx.x, p.tiles);
  const int64_t rows = p.a.shape.axis[2], depth = p.a.shape.axis[3], columns = p.b.shape.axis[3];
  const int64_t top = tile.axis[2] * kTile, left = tile.axis[3] * kTile;
  Loader<kTile> a(p.a.address<float>({{tile.axis[0], tile.axis[1], top, 0}}), rows - top, p.a.strides.axis[2],
                  p.a.strides.axis[3]);
  Loader<kTile> b(p.b.address<float>({{tile.axis[0], tile.axis[1], 0, left}}), columns - left, p.b.strides.axis[3],
                  p.b.strides.axis[2]);
  const int down = threadIdx.x / kSide, across = threadIdx.x % kSide;

  float sums[kOwn][kOwn] = {};
  a.fetch(depth);
  b.fetch(depth);
  for (int64_t remaining = depth; remaining > 0; remaining -= kDepth) {
    a.store(a_tile);
    b.store(b_tile);
    __syncthreads();
    a.fetch(remaining - kDepth);
    b.fetch(remaining - kDepth);
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      float of_a[kOwn], of_b[kOwn];
      read_lines(a_tile[k], down, of_a);
      read_lines(b_tile[k], across, of_b);
#pragma unroll
      for (int i = 0; i < kOwn * kOwn; ++i) sums[i / kOwn][i % kOwn] += of_a[i / kOwn] * of_b[i % kOwn];
    }
    __syncthreads();
  }

  float* out = p.out + ((tile.axis[0] * p.tiles.axis[1] + tile.axis[1]) * rows + top) * columns + left;
#pragma unroll
  for (int i = 0; i < kOwn * kOwn; ++i) {
    const int row = line_of(down, i / kOwn), column = line_of(across, i % kOwn);
    if (row < a.lines && column < b.lines) out[row * columns + column] = sums[i / kOwn][i % kOwn];
  }
}

}  // namespace

void lower(const ProductStep& step, Lowering& lowering) {
  const Coord shape = step.out.shape.padded(1);
  const auto tiles_of = [&](int side) {
    return Coord{{shape.axis[0], shape.axis[1], divide_up(shape.axis[2], side), divide_up(shape.axis[3], side)}};
  };
  const auto count = [](const Coord& tiles) { return tiles.axis[0] * tiles.axis[1] * tiles.axis[2] * tiles.axis[3]; };
  // Large tiles load half as much for each sum, but need enough work to fill them and the card.
  constexpr int64_t kEnoughTiles = 128;
  const bool large =
      std::min(shape.axis[2], shape.axis[3]) > kQuadSpan && count(tiles_of(2 * kQuadSpan)) >= kEnoughTiles;
  const Operand &a = step.inputs[0], &b = step.inputs[1];
  const Product p{input_at(lowering.address<void>(a), a), input_at(lowering.address<void>(b), b),
                  lowering.address<float>(step.out), tiles_of(large ? 2 * kQuadSpan : kQuadSpan)};
  lowering.launch(large ? multiply_tiles<2> : multiply_tiles<1>, {dim3(count(p.tiles)), kThreads}, p);
}

}  // namespace skerry::cuda
