// Gives each run's last slot the latest x, with a thread for each channel of each token that ends a run.
#include "backends/metal/kernels/delta_net.h"

kernel void delta_history(const constant DeltaArguments& arguments [[buffer(0)]],
                          const device int* positions [[buffer(1)]], const device int* sequences [[buffer(2)]],
                          const device int* slots [[buffer(3)]], const device float* x [[buffer(4)]],
                          device float* history [[buffer(5)]], uint3 group [[threadgroup_position_in_grid]],
                          uint index [[thread_index_in_threadgroup]]) {
  const DeltaBatch batch = {own(arguments), positions, sequences, slots};
  const int token = int(group.y), channel = int(group.x * kThreads + index), position = positions[token];
  if (channel >= batch.a.channels || position < 0 || batch.same_run(token, token + 1)) return;
  for (int lag = 0; lag < batch.a.taps && lag <= position; ++lag) {
    history[batch.history_row(token, true, position - lag) + channel] = batch.earlier(x, history, token, lag)[channel];
  }
}
