// Makes the left operand of a tiled matmul, with a SIMD-group for each item: its activations as SKERRY_ACTIVATION,
// times any norm's weight and padded to whole tiles, and the factor that its results are still owed.
#include "backends/metal/kernels/products.h"

kernel void convert_items(const constant MatmulArguments& arguments [[buffer(0)]], const device float* x [[buffer(1)]],
                          const device float* norm [[buffer(2)]], const device int* order [[buffer(3)]],
                          device SKERRY_ACTIVATION* converted [[buffer(4)]], device float* factors [[buffer(5)]],
                          uint group [[threadgroup_position_in_grid]],
                          uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const MatmulArguments a = own(arguments);
  const int place = int(group * kSimdgroups + simdgroup), padded = divide_up(a.columns, kTile) * kTile;
  if (place >= a.items) return;
  x = activations_of(a, x, a.experts != 0 ? order[place] : place);
  float squares = 0, largest = 0;
  for (int i = int(lane); i < a.columns; i += kLanes) {
    squares = fma(x[i], x[i], squares);
    largest = fmax(largest, fabs(a.has_norm != 0 ? x[i] * norm[i] : x[i]));
  }
  const float into_range = range_factor<SKERRY_ACTIVATION>(simd_max(largest)), factor = norm_factor(a, squares);
  if (lane == 0) factors[place] = factor / into_range;
  for (int i = int(lane); i < padded; i += kLanes) {
    const float value = i >= a.columns ? 0.0f : a.has_norm != 0 ? x[i] * norm[i] : x[i];
    converted[long(place) * padded + i] = SKERRY_ACTIVATION(value * into_range);
  }
}
