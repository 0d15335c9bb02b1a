#pragma once

#include "backends/metal/kernels/common.h"

namespace skerry::msl {

// out[kTile, kTile] = left[kTile, depth] * transpose(right[kTile, depth]), of which `count` rows are wanted.
// `stager.stage(column)` puts the next kTile columns of `right` in place, between barriers. `out` may overlap `right`.
//
// A SIMD-group takes half of right's rows and every other eight of left's, so that a short tile still has work for all.
template <class Operand, class Stager>
SKERRY_FN void multiply_tiles(device Operand* left, threadgroup Operand* right, threadgroup float* out, int depth,
                              int count, int simdgroup, Stager stager) {
  const int top = simdgroup % 2 * 8, first = simdgroup / 2 * 32;
  simdgroup_float8x8 sums[4][4];
  SKERRY_UNROLLED for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
  for (int column = 0; column < depth; column += kTile) {
    stager.stage(column);
    for (int k = 0; k < kTile && top < count; k += 8) {
      simdgroup_matrix<Operand, 8, 8> of_left, of_right[4];
      SKERRY_UNROLLED for (int j = 0; j < 4; ++j) {
        simdgroup_load(of_right[j], right + (first + 8 * j) * kTileStride + k, kTileStride, ulong2(0, 0), true);
      }
      SKERRY_UNROLLED for (int i = 0; i < 4; ++i) {
        if (top + 16 * i >= count) continue;
        simdgroup_load(of_left, left + long(top + 16 * i) * depth + column + k, ulong(depth));
        SKERRY_UNROLLED for (int j = 0; j < 4; ++j)
            simdgroup_multiply_accumulate(sums[i][j], of_left, of_right[j], sums[i][j]);
      }
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  SKERRY_UNROLLED for (int i = 0; i < 16; ++i) {
    simdgroup_store(sums[i / 4][i % 4], out + (top + i / 4 * 16) * kTile + first + i % 4 * 8, kTile);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

}  // namespace skerry::msl
