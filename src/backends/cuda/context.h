#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "backends/cuda/packed_layout.h"
#include "backends/cuda/runtime.h"
#include "graph/device.h"

namespace skerry::cuda {

// What kernels are shaped by.
struct Card {
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that a block may have
  // The memory's rated speed.
  double bytes_per_second = 0;
  int bytes_per_cycle = 0;
  int cache_bytes = 0;   // of L2
  int code_version = 0;  // of the kernels that run on it: 80 for sm_80
};

// One GPU's stream, and the memory that its programs share.
class Context {
 public:
  // Blocks meet at counters, which every kernel leaves at zero.
  static constexpr int kCounters = 1024;
  // They hand each other floats in the tray, which every kernel leaves vacant.
  static constexpr size_t kTrayBytesOfABlock = 128 << 10;
  static constexpr uint32_t kVacant = 0xffffffff;

  explicit Context(int index);

  void activate() const;
  int index() const { return index_; }
  const Card& card() const { return card_; }
  cudaStream_t stream() const { return stream_.get(); }
  uint32_t* counters() const { return reinterpret_cast<uint32_t*>(counters_.get()); }
  std::byte* tray() const { return tray_.get(); }

  // Blocks of a kernel wait for each other, so all contexts on a GPU take turns with it.
  std::mutex& turns() const { return turns_; }

  // Grows to the largest size asked for, and may move when it does.
  std::byte* scratch(size_t bytes);

 private:
  int index_;
  std::mutex& turns_;
  Card card_;
  Stream stream_;
  DeviceMemory counters_, tray_, scratch_;
  size_t scratch_bytes_ = 0;
};

struct DeviceBuffer : Buffer {
  DeviceMemory memory;
  std::optional<PackedMatrix> matrix;  // for Use::matmul
};

// The version of the kernels that the current GPU would run. An Error if this build has none for it.
int kernel_code_version();

}  // namespace skerry::cuda
