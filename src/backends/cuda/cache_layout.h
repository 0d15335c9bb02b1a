#pragma once

#include <cstdint>

namespace skerry::cuda {

constexpr int kMaxHeadSize = 256;

// Attention kernels are built for heads of 64, 128 and 256, and a cache pads its heads to that with zeros. One head's
// part of a page is Atoms::by_rows (kernels/mma.cuh), so that a plain copy makes it ready for the tensor cores.
constexpr int padded_head_size(int64_t size) { return size <= 64 ? 64 : size <= 128 ? 128 : kMaxHeadSize; }

}  // namespace skerry::cuda
