#pragma once

#include <memory>
#include <optional>

#include "backends/metal/driver.h"
#include "graph/device.h"

namespace skerry {

struct MetalOptions {
  // As SKERRY_METAL_TENSOR_DISABLE and SKERRY_METAL_CAPTURE_COMPUTE set them.
  static MetalOptions from_settings();

  bool tensors = true;
  int64_t captured_run = 0;  // counted from 1; 0 for none

  // What the tensor kernels round activations to: F16, BF16 or F32. By default it follows the weights.
  std::optional<Type> tensor_activations;
};

std::shared_ptr<Device> open_metal(std::unique_ptr<metal::Driver> driver, const MetalOptions& options);

Fusions metal_fusions();

}  // namespace skerry
