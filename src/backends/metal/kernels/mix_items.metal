// Sums each token's items by their shares, after a tiled expert matmul.
#include "backends/metal/kernels/common.h"

kernel void mix_items(const constant MatmulArguments& a [[buffer(0)]], const device float* results [[buffer(1)]],
                      const device float* shares [[buffer(2)]], const device float* residual [[buffer(3)]],
                      device float* out [[buffer(4)]], uint3 group [[threadgroup_position_in_grid]],
                      uint index [[thread_index_in_threadgroup]]) {
  const long row = long(group.x) * kThreads + index, token = group.y;
  if (row >= a.rows) return;
  float sum = 0;
  for (long item = token * a.used; item < (token + 1) * a.used; ++item)
    sum = fma(shares[item], results[item * a.rows + row], sum);
  out[token * a.rows + row] = a.has_residual != 0 ? sum + residual[token * a.rows + row] : sum;
}
