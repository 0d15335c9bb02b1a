// What devices may offer beside device.h, so that one multiplies by weights that another keeps in host memory.
#pragma once

#include "graph/device.h"

namespace skerry {

// The buffer of a Use::matmul variable that lies in host memory.
class HostMatrix {
 public:
  virtual ~HostMatrix() = default;

  // The bytes stay where they are for as long as the buffer lives. Bands share their pages with nothing else.
  virtual std::span<const std::byte> span() const = 0;
  // The rows of a band of backends/cpu/layout.h, or 0 for the file's layout.
  virtual int band_rows() const = 0;
};

// A device that can fetch a matrix from the host each time that a step needs it.
class WeightStreamer {
 public:
  virtual ~WeightStreamer() = default;

  // Gives a buffer for this device, which shares the bytes of one that is a HostMatrix. Only matmuls and experts read
  // it. A variable that has this buffer and fewer experts is sent only the first so many.
  virtual std::shared_ptr<Buffer> stream(const Variable& on_host) = 0;

  // Whether the device reads such a buffer with no help from the host. Only then can it fetch.
  virtual bool is_pinned(const Buffer& streamed) const = 0;

  // From pinned memory, in bytes a second, as measured by the first call.
  virtual double bus_speed() = 0;

  // For fewer tokens it serves only experts, and fetches just those that are chosen.
  static constexpr int kFewestTokens = 16;
  // It needs room for so many of the largest matrix: two on their way, and the two of a gated product.
  static constexpr size_t kMatricesHeld = 4;
};

}  // namespace skerry
