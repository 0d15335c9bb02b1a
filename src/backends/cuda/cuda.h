#pragma once

#include <memory>
#include <vector>

#include "graph/device.h"

namespace skerry {

// An Error that says why, where there is no driver, no such GPU, or no kernels for it.
std::shared_ptr<Device> open_cuda(int index);

// The GPUs that are new enough. Empty where there is no driver.
std::vector<int> cuda_indices();

constexpr Fusions cuda_fusions() { return {.matmul = true, .attention = true, .experts = true, .routing = true}; }

}  // namespace skerry
