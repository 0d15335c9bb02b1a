#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/device.h"

namespace skerry {

// The instruction sets that this build has kernels for and this processor can run, best first.
std::vector<std::string> cpu_targets();

// 0 threads follows the cores that the process may use. Without a target it takes SKERRY_CPU_TARGET, or else the best.
std::shared_ptr<Device> open_cpu(int threads, std::string_view target = {});

Fusions cpu_fusions();

}  // namespace skerry
