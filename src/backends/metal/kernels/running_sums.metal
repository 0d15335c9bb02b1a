// A threadgroup for each row. Each thread sums a piece, and adds the totals of the threads before it.
#include "backends/metal/kernels/common.h"

kernel void running_sums(const constant RowArguments& a [[buffer(0)]], const device float* x [[buffer(1)]],
                         device float* out [[buffer(2)]], threadgroup float* totals [[threadgroup(0)]],
                         uint row [[threadgroup_position_in_grid]], uint threads [[threads_per_threadgroup]],
                         uint index [[thread_index_in_threadgroup]]) {
  x += row * a.columns;
  out += row * a.columns;
  float carried = 0;
  for (long start = 0; start < a.columns; start += threads * kPiece) {
    const long first = start + index * kPiece;
    float sums[kPiece], total = 0;
    SKERRY_UNROLLED for (int i = 0; i < kPiece; ++i) sums[i] = total += first + i < a.columns ? x[first + i] : 0.0f;
    float before = simd_prefix_exclusive_sum(total);
    if (index % kLanes == kLanes - 1) totals[index / kLanes] = before + total;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint simdgroup = 0; simdgroup < threads / kLanes; ++simdgroup) {
      if (simdgroup == index / kLanes) before += carried;
      carried += totals[simdgroup];
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    SKERRY_UNROLLED for (int i = 0; i < kPiece; ++i) {
      if (first + i < a.columns) out[first + i] = before + sums[i];
    }
  }
}
