#include "backends/metal/allocator.h"

#include <algorithm>

#include "base/error.h"

namespace skerry::metal {
namespace {

constexpr size_t kLeastBytes = 16;  // Metal has no empty buffers

}  // namespace

Allocation Allocator::allocate(size_t bytes, std::string_view what) {
  Allocation allocation;
  grow(allocation, bytes, what);
  return allocation;
}

Allocation Allocator::wrap(std::span<const std::byte> pages, std::string_view what) {
  check_room(pages.size(), 0, what);
  return adopt(driver_.wrap(pages), pages.size(), what);
}

void Allocator::grow(Allocation& allocation, size_t bytes, std::string_view what) {
  bytes = std::max(bytes, kLeastBytes);
  if (bytes <= allocation.bytes) return;
  check_room(bytes, allocation.bytes, what);
  allocation = adopt(driver_.allocate(bytes), bytes, what);
}

size_t Allocator::free_bytes() const {
  const size_t total = driver_.gpu().working_set_bytes;
  return total - std::min(total, used_.load());
}

void Allocator::check_room(size_t bytes, size_t replaced, std::string_view what) const {
  const Gpu& gpu = driver_.gpu();
  require(bytes <= gpu.max_buffer_bytes, "{}: {} needs {} bytes, and the largest buffer has {}", gpu.name, what, bytes,
          gpu.max_buffer_bytes);
  require(bytes <= free_bytes() + replaced,
          "{} is out of memory: {} needs {} bytes, and {} of the recommended working set of {} are free", gpu.name,
          what, bytes, free_bytes() + replaced, gpu.working_set_bytes);
}

Allocation Allocator::adopt(std::unique_ptr<Memory> memory, size_t bytes, std::string_view what) {
  require(memory != nullptr, "{} is out of memory: there is no buffer of {} bytes for {}", driver_.gpu().name, bytes,
          what);
  used_ += bytes;
  const auto release = [this, bytes](Memory* released) {
    delete released;
    used_ -= bytes;
  };
  return {{memory.release(), release}, bytes};
}

}  // namespace skerry::metal
