// Counts a fault unless bfloat rounds as it should. See probe_tensors.metal.
#include "backends/metal/kernels/common.h"
#include "portable/half.h"

kernel void probe_bfloat(device int* faults [[buffer(0)]], device bfloat* memory [[buffer(1)]],
                         uint index [[thread_index_in_threadgroup]]) {
  const float value = 1e5f + 300.0f * float(index);
  memory[index] = bfloat(value);
  faults[index] = int(float(memory[index]) != portable::from_bf16(portable::to_bf16(value)));
}
