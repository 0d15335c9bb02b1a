// Reductions in a fixed order, so that they give the same bits on every run.
#pragma once

#include "backends/cuda/kernels/ptx.cuh"

namespace skerry::cuda {

struct Sum {
  template <class T>
  SKERRY_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  SKERRY_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  SKERRY_DEVICE uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

// Over each run of kLanes lanes, all of which get the result.
template <int kLanes = kWarpSize, class T, class Combine>
SKERRY_DEVICE T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <class T, class Combine>
SKERRY_DEVICE T block_reduce(T value, T identity, Combine combine) {
  __shared__ T of_warp[kWarpSize];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return warp_reduce(lane_index() < blockDim.x / kWarpSize ? of_warp[lane_index()] : identity, combine);
}

}  // namespace skerry::cuda
