// One threadgroup multiplies tensors of small whole numbers, for each pair of SKERRY_TYPE with itself, half and float
// in both orders. Each thread counts the results that it finds wrong.
#include "backends/metal/kernels/tensor_product.h"

namespace skerry::msl {

SKERRY_FN float probe_value(int row, int column, int period) { return float((3 * row + column) % period - 3); }

struct AlreadyStaged {
  SKERRY_FN void stage(int) const {}
};

template <class Left, class Right>
SKERRY_FN int count_faults(device float* memory, threadgroup float* shared, int index) {
  device Left* left = reinterpret_cast<device Left*>(memory);
  threadgroup Right* right = reinterpret_cast<threadgroup Right*>(shared);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int i = index; i < kTile * kTile; i += kThreads) {
    left[i] = Left(probe_value(i / kTile, i % kTile, 7));
    right[i / kTile * kTileStride + i % kTile] = Right(probe_value(i / kTile, i % kTile, 11));
  }
  threadgroup_barrier(mem_flags::mem_device);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  multiply_tensors(left, right, shared, kTile, AlreadyStaged{});
  int faults = 0;
  for (int i = index; i < kTile * kTile; i += kThreads) {
    float sum = 0;
    for (int k = 0; k < kTile; ++k) sum += probe_value(i / kTile, k, 7) * probe_value(i % kTile, k, 11);
    faults += int(shared[i] != sum);
  }
  threadgroup_barrier(mem_flags::mem_device);
  return faults;
}

}  // namespace skerry::msl

kernel void probe_tensors(device int* faults [[buffer(0)]], device float* memory [[buffer(1)]],
                          threadgroup float* shared [[threadgroup(0)]], uint index [[thread_index_in_threadgroup]]) {
  using T = SKERRY_TYPE;
  int count = count_faults<T, T>(memory, shared, int(index));
  count += count_faults<T, half>(memory, shared, int(index));
  count += count_faults<half, T>(memory, shared, int(index));
  count += count_faults<T, float>(memory, shared, int(index));
  count += count_faults<float, T>(memory, shared, int(index));
  faults[index] = count + count_faults<float, float>(memory, shared, int(index));
}
