// Products of many tokens. A threadgroup takes a tile of items and a tile of rows in SKERRY_FORMAT, which it decodes
// to SKERRY_WEIGHT a tile of columns at a time. It multiplies with tensors if SKERRY_TENSORS, or else with SIMD-group
// matrices. The last tile of items reads on into rows that are not its own, and drops their results.
#include "backends/metal/kernels/products.h"
#include "backends/metal/kernels/simdgroup_product.h"
#include "backends/metal/kernels/tensor_product.h"
#include "backends/metal/kernels/weights.h"

namespace skerry::msl {

using Weight = SKERRY_WEIGHT;

// Two threads share a row. They decode before the first barrier, while others still multiply.
struct WeightStager {
  SKERRY_CONST int kOwn = kTile * kTile / kThreads;

  SKERRY_FN void stage(int column) const {
    Weight decoded[kOwn];
    SKERRY_UNROLLED for (int start = 0; start < kOwn; start += kSlice) {
      const int place = column + first + start;
      Slice<kSlice> slice = {{}, 0, 0, SKERRY_FORMAT::Form::kQuantised, false};
      if (place < columns) slice = read_slice<SKERRY_FORMAT, kSlice>(row, uint(place) / kSlice, columns);
      SKERRY_UNROLLED for (int i = 0; i < kSlice; ++i) decoded[start + i] = Weight(slice[i]);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    SKERRY_UNROLLED for (int i = 0; i < kOwn; ++i) staged[first + i] = decoded[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  const device uchar* row;
  threadgroup Weight* staged;
  int first, columns;
};

}  // namespace skerry::msl

kernel void matmul(const constant MatmulArguments& arguments [[buffer(0)]], const device uchar* weights [[buffer(1)]],
                   const device uchar* second_weights [[buffer(2)]], const device float* bias [[buffer(3)]],
                   const device float* second_bias [[buffer(4)]], device SKERRY_ACTIVATION* converted [[buffer(5)]],
                   const device float* factors [[buffer(6)]], const device int* order [[buffer(7)]],
                   const device ItemTile* tiles [[buffer(8)]], const device float* residual [[buffer(9)]],
                   device float* out [[buffer(10)]], threadgroup float* sums [[threadgroup(0)]],
                   uint3 group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]],
                   uint simdgroup [[simdgroup_index_in_threadgroup]]) {
  const MatmulArguments a = own(arguments);
  const Matrices matrices = {weights, second_weights, bias, second_bias};
  ItemTile tile = {0, int(group.y) * kTile, min(a.items - int(group.y) * kTile, int(kTile))};
  if (a.experts != 0) tile = tiles[group.y];
  if (tile.count <= 0) return;
  const bool has_matrix = a.experts == 0 || is_expert(a, tile.expert);
  const int results = a.gate == Gate::none ? kTile : kTile / 2, first_row = int(group.x) * results;

  if (has_matrix) {
    const int depth = divide_up(a.columns, kTile) * kTile, own_row = int(index / 2);
    threadgroup Weight* staged = reinterpret_cast<threadgroup Weight*>(sums);
    const WeightStager stager = {matrices.row(a, tile.expert, first_row, own_row, kTile),
                                 staged + own_row * kTileStride, int(index % 2) * WeightStager::kOwn, a.columns};
#if SKERRY_TENSORS
    multiply_tensors(converted + long(tile.first) * depth, staged, sums, depth, stager);
#else
    multiply_tiles(converted + long(tile.first) * depth, staged, sums, depth, tile.count, int(simdgroup), stager);
#endif
  }

  const int column = int(index) & (results - 1), row = first_row + column;
  if (row >= a.rows) return;
  for (int i = int(index) / results; i < tile.count; i += kThreads / results) {
    const threadgroup float* of_item = sums + i * kTile;
    const float factor = factors[tile.first + i];
    const float result = has_matrix ? matrices.finish(a, tile.expert, row, of_item[column] * factor,
                                                      of_item[column | kTile / 2] * factor)
                                    : 0.0f;
    const long place = long(a.experts != 0 ? order[tile.first + i] : tile.first + i) * a.rows + row;
    out[place] = a.has_residual != 0 ? result + residual[place] : result;
  }
}
