// The norm and the gate, in place, with a SIMD-group for each head of each token.
#include "backends/metal/kernels/delta_net.h"

kernel void delta_finish(const constant DeltaArguments& a [[buffer(0)]], const device int* positions [[buffer(1)]],
                         const device float* norm [[buffer(2)]], const device float* gate [[buffer(3)]],
                         device float* out [[buffer(4)]], uint3 group [[threadgroup_position_in_grid]],
                         uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const int token = int(group.y), head = int(group.x * kSimdgroups + simdgroup);
  if (head >= a.heads) return;
  out += (long(token) * a.heads + head) * a.size;
  float squares = 0;
  for (int i = int(lane); i < a.size; i += kLanes) squares = fma(out[i], out[i], squares);
  const float factor = portable::delta_inverse_rms(simd_sum(squares), a.size, a.epsilon);
  for (int i = int(lane); i < a.size; i += kLanes) {
    float y = out[i] * factor * norm[i];
    if (a.has_gate != 0) y *= portable::Silu{}(float(gate[token * a.gate_stride + head * a.size + i]));
    out[i] = positions[token] < 0 ? 0.0f : y;
  }
}
