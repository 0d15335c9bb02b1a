#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace skerry {

// Told now and then how far a long job is, on the calling thread. It may be empty, and may throw to stop the job.
using Progress = std::function<void(std::string_view label, int64_t done, int64_t total)>;

}  // namespace skerry
