// Takes the place of the Apple driver on other systems.
#include "backends/metal/driver.h"
#include "base/error.h"

namespace skerry::metal {

bool has_apple_gpu() { return false; }

std::unique_ptr<Driver> open_apple_driver() {
  fail("metal needs a Mac with Apple silicon, and this is not a build for macOS");
}

}  // namespace skerry::metal
