#include "graph/device.h"

namespace skerry {

void Device::capture_next_run(const std::string& path) {
  fail("cannot capture to {}: only metal records traces, and this device is {}", path, info().name);
}

}  // namespace skerry
