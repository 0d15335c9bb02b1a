// The only code that touches Metal 4's tensors.
#pragma once

#include "backends/metal/kernels/common.h"

#if __METAL_VERSION__ >= 400
#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>
#include <metal_tensor>

namespace skerry::msl {

// As multiply_tiles, for any two of half, bfloat and float.
//
// The destination's type must name the operands in the order in which run() gets them. The other order compiles so
// long as the two have one element type, and then fails for the first mixed pair. So callers never see a tensor: both
// orders are written here, once, and the probe at start-up compiles this for every pair.
template <class LeftElement, class RightElement, class Stager>
SKERRY_FN void multiply_tensors(device LeftElement* left_data, threadgroup RightElement* right_data,
                                threadgroup float* out, int depth, Stager stager) {
  using mpp::tensor_ops::matmul2d_descriptor;
  using Extents = dextents<int, 2>;
  using Left = tensor<device LeftElement, Extents, tensor_inline>;
  using Right = tensor<threadgroup RightElement, Extents, tensor_inline>;
  constexpr auto descriptor =
      matmul2d_descriptor(kTile, kTile, kTile, false, true, false, matmul2d_descriptor::mode::multiply_accumulate);
  mpp::tensor_ops::matmul2d<descriptor, execution_simdgroups<kSimdgroups>> product;

  auto sums = product.template get_destination_cooperative_tensor<Left, Right, float>();
  SKERRY_UNROLLED for (ushort i = 0; i < sums.get_capacity(); ++i) {
    if (sums.is_valid_element(i)) sums[i] = 0;
  }
  Right right(right_data, Extents(int(kTile), int(kTile)), array<int, 2>{1, int(kTileStride)});
  for (int column = 0; column < depth; column += kTile) {
    stager.stage(column);
    Left left(left_data + column, Extents(int(kTile), int(kTile)), array<int, 2>{1, depth});
    product.run(left, right, sums);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  tensor<threadgroup float, Extents, tensor_inline> results(out, Extents(int(kTile), int(kTile)),
                                                            array<int, 2>{1, int(kTile)});
  sums.store(results);
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

}  // namespace skerry::msl
#endif
