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
  const std::byte* source;  // on the card: whole rows
  std::byte* tiles;         // where their first tile goes
  Type type;
  int32_t matrices, rows, columns, tile_bytes;
  int32_t band_rows;  // see HostMatrix
  float* largest;     // if any, raised to the largest finite scale, or weight of a float type

  // If any, the source's matrices are these of so many experts, and each goes to its own place.
  const int32_t* choices;
  int32_t experts;

  size_t packed_bytes() const { return size_t{1} * matrices * ((rows + kTileRows - 1) / kTileRows) * tile_bytes; }
};

// With no memory yet. A matrix that is too large for the kernels is an Error.
PackJob whole_pack_job(Type type, const Shape& shape, const std::string& name);

// For a source in the file's layout, and in the CPU's.
void pack_rows(const PackJob& job, cudaStream_t stream);
void pack_bands(const PackJob& job, cudaStream_t stream);

// Copies the chosen experts, each of `bytes`, to the job's source. `all` is pinned host memory.
void fetch_experts(const PackJob& job, const std::byte* all, size_t bytes, cudaStream_t stream);

// `pack` queues the packing of the whole job, which raises `largest`. This waits for it.
PackedMatrix measure_packing(const PackJob& job, float* largest, cudaStream_t stream,
                             const std::function<void(float* largest)>& pack);

}  // namespace skerry::cuda
