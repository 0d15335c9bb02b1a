// A Metal driver that runs the kernels' own source on the CPU, and holds its caller to Metal's rules. Where Metal would
// abort, a call throws an Error. Where a kernel goes wrong, its command buffer fails.
#pragma once

#include <functional>
#include <vector>

#include "backends/metal/driver.h"

namespace skerry::metal::simulator {

// A call of the driver, by its name in driver.h.
struct Call {
  std::string name;
  std::string detail;        // a kernel's source or name, a label, a path or a number of bytes
  const void* at = nullptr;  // the pages of a wrap
};

struct Options {
  Gpu gpu{"metal-sim", "Simulated Apple GPU", size_t{16} << 30, size_t{32} << 30, true};

  // Lanes, SIMD-groups, threadgroups, and the dispatches between two barriers, all run from last to first.
  bool reversed = false;

  // For the stand-in headers, or to break a kernel. It goes before each source.
  std::string prelude;

  // Sees every call. For allocate, wrap, compile, wait and start_capture, an answer that is not empty is a failure.
  std::function<std::string(const Call&)> observer;
};

// Whether it has the clang that it needs. Without it, open() is an Error.
bool is_installed();

std::unique_ptr<Driver> open(Options options = {});

}  // namespace skerry::metal::simulator
