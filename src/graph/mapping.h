// What a device may offer beside device.h, so that a model larger than its memory still runs.
#pragma once

#include "graph/device.h"

namespace skerry {

class WeightMapper {
 public:
  virtual ~WeightMapper() = default;

  // As Device::load for a Use::matmul variable, but a file's matrix stays in the file's pages, which the system may
  // drop and read again. Products then repack it each time, and so are slower.
  virtual std::shared_ptr<Buffer> map(const Variable& variable) = 0;
};

}  // namespace skerry
