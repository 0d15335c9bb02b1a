#pragma once

#include <cstdint>

namespace skerry::cuda {

// Attention kernels are built for heads of these sizes, and a cache pads its heads to that with zeros.
// attention/cache.cuh has the order within a page.
constexpr int padded_head_size(int64_t size) { return size <= 64 ? 64 : size <= 128 ? 128 : size <= 256 ? 256 : 512; }

}  // namespace skerry::cuda
