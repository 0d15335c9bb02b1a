#pragma once

#include <memory>
#include <vector>

#include "graph/device.h"

namespace skerry {

// Holds a device's memory for what has yet to be loaded.
class Reservation {
 public:
  void hold(Device& device, size_t bytes);

  // Gives back at least as much as all the calls so far have asked for.
  void release(size_t bytes);

 private:
  std::vector<std::shared_ptr<Buffer>> pieces_;
  size_t wanted_ = 0;
};

}  // namespace skerry
