// A SIMD-group for each head of each token's q, k and v gives what the rule takes: `mixed` is laid out as a dense x,
// and `rates` is [tokens, heads, 2], with the log of the decay and then beta.
#include "backends/metal/kernels/delta_net.h"

kernel void delta_convolve(const constant DeltaArguments& arguments [[buffer(0)]],
                           const device int* positions [[buffer(1)]], const device int* sequences [[buffer(2)]],
                           const device int* slots [[buffer(3)]], const device float* x [[buffer(4)]],
                           const device float* history [[buffer(5)]], const device float* taps [[buffer(6)]],
                           const device float* decay [[buffer(7)]], const device float* decay_bias [[buffer(8)]],
                           const device float* decay_rates [[buffer(9)]], const device float* beta [[buffer(10)]],
                           device float* mixed [[buffer(11)]], device float* rates [[buffer(12)]],
                           uint3 group [[threadgroup_position_in_grid]],
                           uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const DeltaArguments a = own(arguments);
  const DeltaBatch batch = {a, positions, sequences, slots};
  const int token = int(group.y), number = int(group.x * kSimdgroups + simdgroup), head = number - 2 * a.key_heads;
  if (head >= a.heads || positions[token] < 0) return;
  const int first = head < 0 ? number * a.n : 2 * a.key_heads * a.n + head * a.size, count = head < 0 ? a.n : a.size;

  float values[portable::kDeltaMaxSize / kLanes] = {}, squares = 0;
  for (int lag = min(a.taps - 1, positions[token]); lag >= 0; --lag) {
    const device float* earlier = batch.earlier(x, history, token, lag);
    SKERRY_UNROLLED for (int part = 0; part < portable::kDeltaMaxSize / kLanes; ++part) {
      const int channel = first + part * kLanes + int(lane);
      if (channel < first + count)
        values[part] = fma(taps[(channel + 1) * a.taps - 1 - lag], earlier[channel], values[part]);
    }
  }
  SKERRY_UNROLLED for (int part = 0; part < portable::kDeltaMaxSize / kLanes; ++part) {
    values[part] = portable::Silu{}(values[part]);
    squares = fma(values[part], values[part], squares);
  }
  float factor = head < 0 ? portable::delta_inverse_length(simd_sum(squares), a.epsilon) : 1.0f;
  if (number < a.key_heads) factor *= rsqrt(float(a.n));
  SKERRY_UNROLLED for (int part = 0; part < portable::kDeltaMaxSize / kLanes; ++part) {
    const int i = part * kLanes + int(lane);
    if (i < count) mixed[long(token) * a.channels + first + i] = values[part] * factor;
  }
  if (head < 0 || lane != 0) return;
  rates += (long(token) * a.heads + head) * 2;
  rates[0] =
      portable::delta_log_decay<float>(decay[token * a.decay_stride + head], decay_bias[head], decay_rates[head]);
  rates[1] = portable::Sigmoid{}(float(beta[token * a.beta_stride + head]));
}
