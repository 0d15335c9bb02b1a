// Joins the splits of attend_few, with a threadgroup for each head of each token. A split whose total is 0 has written
// nothing else.
#include "backends/metal/kernels/attention.h"

kernel void merge_splits(const constant AttentionArguments& arguments [[buffer(0)]],
                         const device SplitSoftmax* softmaxes [[buffer(1)]],
                         const device float* split_sums [[buffer(2)]], const device float* sinks [[buffer(3)]],
                         device float* out [[buffer(4)]], uint row [[threadgroup_position_in_grid]],
                         uint index [[thread_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const AttentionArguments a = own(arguments);
  softmaxes += long(row) * a.splits;
  split_sums += long(row) * a.splits * a.size;
  float largest = kNoScore;
  for (int split = 0; split < a.splits; ++split) {
    if (softmaxes[split].total != 0) largest = fmax(largest, softmaxes[split].largest);
  }
  for (int column = int(index); column < a.size; column += kThreads) {
    float total = 0, sum = 0;
    for (int split = 0; split < a.splits; ++split) {
      if (softmaxes[split].total == 0) continue;
      const float kept = weight_of(softmaxes[split].largest, largest);
      total = fma(kept, softmaxes[split].total, total);
      sum = fma(kept, split_sums[split * a.size + column], sum);
    }
    sum = mix_lanes(sum, int(lane), a.value_mixing) * float(a.value_mixing);
    out[long(row) * a.size + column] = sum * final_factor(a, sinks, int(row) % a.heads, {largest, total});
  }
}
