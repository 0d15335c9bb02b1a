#pragma once

#include <array>
#include <functional>
#include <memory>

#include "backends/cuda/context.h"
#include "base/thread_pool.h"

namespace skerry::cuda {

// Brings variables onto the card. Several threads fill one pinned buffer while the other is on its way.
class Loader {
 public:
  explicit Loader(std::shared_ptr<Context> context);

  std::shared_ptr<DeviceBuffer> load(const Variable& variable);

 private:
  struct Stage {
    HostMemory memory;
    Event sent;
  };

  void send(std::span<const std::byte> bytes, std::byte* to);
  void pack(const HostTensor& source, const std::string& name, DeviceBuffer& buffer);

  std::shared_ptr<Context> context_;
  ThreadPool threads_;
  std::array<Stage, 2> stages_;
  size_t next_stage_ = 0;
  DeviceMemory unpacked_, largest_;
  size_t unpacked_bytes_ = 0;
};

struct PackJob {
  const std::byte* source;  // on the card: whole rows in the file's layout
  std::byte* tiles;         // where their first tile goes
  Type type;
  int32_t rows, columns, tile_bytes;
  float* largest;  // raised to the largest finite scale, or weight of a float type
};

void pack_rows(const PackJob& job, cudaStream_t stream);

}  // namespace skerry::cuda
