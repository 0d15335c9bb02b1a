// One SIMD-group lists the first token of each run, and fills the rest of the list with -1.
#include "backends/metal/kernels/delta_net.h"

kernel void delta_runs(const constant DeltaArguments& arguments [[buffer(0)]],
                       const device int* positions [[buffer(1)]], const device int* sequences [[buffer(2)]],
                       device int* starts [[buffer(3)]], uint lane [[thread_index_in_simdgroup]]) {
  const DeltaBatch batch = {own(arguments), positions, sequences, nullptr};
  int listed = 0;
  for (int token = int(lane); token < divide_up(batch.a.tokens, kLanes) * kLanes; token += kLanes) {
    const int starts_run = int(token < batch.a.tokens && positions[token] >= 0 && !batch.same_run(token, token - 1));
    const int place = listed + simd_prefix_exclusive_sum(starts_run);
    if (starts_run != 0 && place < batch.a.max_runs) starts[place] = token;
    listed += simd_sum(starts_run);
  }
  for (int place = listed + int(lane); place < batch.a.max_runs; place += kLanes) starts[place] = -1;
}
