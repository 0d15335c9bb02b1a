// Runs a dispatch one thread at a time, each on a stack of its own, and switches wherever threads must meet.
#pragma once

#include <array>
#include <cstdint>

#include "backends/metal/driver.h"

namespace skerry::metal::simulator {

// From the Metal Feature Set Tables, for every Apple GPU that the back end takes.
inline constexpr int kLanes = 32, kMaxThreads = 1024, kMaxBuffers = 31;
inline constexpr size_t kMaxThreadgroupBytes = size_t{32} << 10, kMaxInlineBytes = 4096;

// The address of each buffer, and then that of the threadgroup's memory.
inline constexpr int kThreadgroupSlot = kMaxBuffers;
using Slots = std::array<const void*, kMaxBuffers + 1>;

struct ThreadIds {
  uint32_t threadgroup[3], threads, index, lane, simdgroup;
};

using Entry = void(const Slots*, const ThreadIds*);

// Memory whose last byte, to within 16, is followed by a page that cannot be touched. Another comes before its first
// page.
class GuardedMemory final : public Memory {
 public:
  explicit GuardedMemory(size_t bytes);
  ~GuardedMemory() override;
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  std::byte* contents() override { return contents_; }

 private:
  std::span<std::byte> mapping_;
  std::byte* contents_;
};

struct Dispatch {
  Entry* entry;
  Slots slots;
  Grid threadgroups;
  int threads;
  size_t threadgroup_bytes;
};

// Gives what the kernel did wrong, or nothing. Threadgroup memory starts as NaN.
std::string run_dispatch(const Dispatch& dispatch, bool reversed);

}  // namespace skerry::metal::simulator
