#pragma once

#include <atomic>
#include <string_view>

#include "backends/metal/driver.h"

namespace skerry::metal {

struct Allocation {
  std::shared_ptr<Memory> memory;
  size_t bytes = 0;
};

// Keeps within the GPU's largest buffer and its recommended working set. Metal allows more than the second, but then
// pages or fails in the middle of a run. `what` names the memory in an Error.
class Allocator {
 public:
  explicit Allocator(Driver& driver) : driver_(driver) {}

  Allocation allocate(size_t bytes, std::string_view what);
  Allocation wrap(std::span<const std::byte> pages, std::string_view what);

  // Replaces an allocation that is too small, and leaves it as it was if there is no room.
  void grow(Allocation& allocation, size_t bytes, std::string_view what);

  size_t free_bytes() const;

 private:
  void check_room(size_t bytes, size_t replaced, std::string_view what) const;
  Allocation adopt(std::unique_ptr<Memory> memory, size_t bytes, std::string_view what);

  Driver& driver_;
  std::atomic<size_t> used_ = 0;
};

}  // namespace skerry::metal
