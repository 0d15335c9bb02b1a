#pragma once

#include <memory>

#include "graph/device.h"

namespace skerry {

// The oracle for other back ends: plain loops on one thread, with arithmetic in double and nothing fused.
// Its programs share nothing, so several threads may each run one.
std::shared_ptr<Device> open_reference();

}  // namespace skerry
