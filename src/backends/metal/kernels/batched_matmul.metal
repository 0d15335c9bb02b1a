// Products of f32 matrices with any strides. A threadgroup gives a tile, and each SIMD-group eight of its rows.
#include "backends/metal/kernels/common.h"

namespace skerry::msl {

// With zeros beyond the matrix.
SKERRY_FN void stage_tile(Source matrix, Coord corner, threadgroup float* tile, int index) {
  for (int i = index; i < kProductTile * kProductTile; i += kThreads) {
    Coord where = corner;
    where.axis[2] += i / kProductTile;
    where.axis[3] += i % kProductTile;
    tile[i] = where.axis[2] < matrix.shape.axis[2] && where.axis[3] < matrix.shape.axis[3] ? matrix(where) : 0.0f;
  }
}

}  // namespace skerry::msl

kernel void batched_matmul(const constant ProductArguments& arguments [[buffer(0)]],
                           const device float* left [[buffer(1)]], const device float* right [[buffer(2)]],
                           device float* out [[buffer(3)]], threadgroup ProductTiles* tiles [[threadgroup(0)]],
                           uint3 group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]],
                           uint simdgroup [[simdgroup_index_in_threadgroup]]) {
  const ProductArguments views = own(arguments);
  const Source a = {left, views.a.shape, views.a.strides}, b = {right, views.b.shape, views.b.strides};
  const long outer = group.z / uint(a.shape.axis[1]), inner = group.z % uint(a.shape.axis[1]);
  const long top = long(group.y) * kProductTile, first = long(group.x) * kProductTile;
  threadgroup float* rows = tiles->a + simdgroup * 8 * kProductTile;

  simdgroup_float8x8 sums[kProductTile / 8];
  SKERRY_UNROLLED for (int j = 0; j < kProductTile / 8; ++j) sums[j] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
  for (long depth = 0; depth < a.shape.axis[3]; depth += kProductTile) {
    stage_tile(a, {{outer, inner, top, depth}}, tiles->a, int(index));
    stage_tile(b, {{outer, inner, depth, first}}, tiles->b, int(index));
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int k = 0; k < kProductTile; k += 8) {
      simdgroup_float8x8 of_a, of_b;
      simdgroup_load(of_a, rows + k, kProductTile);
      SKERRY_UNROLLED for (int j = 0; j < kProductTile / 8; ++j) {
        simdgroup_load(of_b, tiles->b + k * kProductTile + 8 * j, kProductTile);
        simdgroup_multiply_accumulate(sums[j], of_a, of_b, sums[j]);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  SKERRY_UNROLLED for (int j = 0; j < kProductTile / 8; ++j) simdgroup_store(sums[j], rows + 8 * j, kProductTile);
  threadgroup_barrier(mem_flags::mem_threadgroup);

  const long height = a.shape.axis[2], width = b.shape.axis[3];
  for (int i = int(index); i < kProductTile * kProductTile; i += kThreads) {
    const long row = top + i / kProductTile, column = first + i % kProductTile;
    if (row < height && column < width) out[(group.z * height + row) * width + column] = tiles->a[i];
  }
}
