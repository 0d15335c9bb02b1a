#include "backends/cuda/loader.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cuda/cache_layout.h"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr size_t kStageBytes = 8 << 20, kCopyBytes = 512 << 10, kPackBytes = 16 << 20;
constexpr int kMaxCopyThreads = 8;  // enough to fill the bus

// Brings the largest scale times 2^24, or the largest float, to between 2^14 and 2^15.
float gain_for(Type type, float largest) {
  if (type == Type::F16 || largest == 0) return 1;
  const int target = info(type).block_weights > 1 ? 14 - 24 : 14;
  return std::ldexp(1.0f, std::clamp(target - std::ilogb(largest), -100, 100));
}

}  // namespace

Loader::Loader(std::shared_ptr<Context> context)
    : context_(std::move(context)),
      threads_(std::min(usable_cores(), kMaxCopyThreads)),
      stages_{Stage{allocate_on_host(kStageBytes), create_event()},
              Stage{allocate_on_host(kStageBytes), create_event()}},
      largest_(allocate_on_device(sizeof(float), "loading")) {}

std::shared_ptr<DeviceBuffer> Loader::load(const Variable& variable) {
  auto buffer = std::make_shared<DeviceBuffer>();
  Shape stored = variable.shape;
  if (variable.use == Use::cache) stored[-1] = padded_head_size(stored[-1]);
  const size_t bytes = byte_size(variable.type, stored.elements());
  if (variable.use == Use::matmul) {
    pack(variable.source ? read_source(variable)
                         : HostTensor::from(variable.type, variable.shape, std::vector<std::byte>(bytes)),
         variable.name, *buffer);
    return buffer;
  }
  buffer->memory = allocate_on_device(bytes, variable.name);
  if (variable.source) {
    send(read_source(variable).bytes, buffer->memory.get());
  } else {
    check(cudaMemsetAsync(buffer->memory.get(), 0, bytes, context_->stream()), "clearing memory");
  }
  return buffer;
}

void Loader::send(std::span<const std::byte> bytes, std::byte* to) {
  for (size_t done = 0; done < bytes.size(); done += kStageBytes) {
    const size_t size = std::min(kStageBytes, bytes.size() - done);
    const Stage& stage = stages_[next_stage_++ % stages_.size()];
    check(cudaEventSynchronize(stage.sent.get()), "loading weights");
    threads_.for_each(static_cast<int64_t>(divide_up(size, kCopyBytes)), [&](int64_t piece, int) {
      const size_t start = piece * kCopyBytes;
      std::memcpy(stage.memory.get() + start, bytes.data() + done + start, std::min(kCopyBytes, size - start));
    });
    check(cudaMemcpyAsync(to + done, stage.memory.get(), size, cudaMemcpyHostToDevice, context_->stream()),
          "loading weights");
    check(cudaEventRecord(stage.sent.get(), context_->stream()), "loading weights");
  }
}

void Loader::pack(const HostTensor& source, const std::string& name, DeviceBuffer& buffer) {
  constexpr int64_t kMaxSide = 1 << 22;  // lets kernels count in 32 bits
  const int64_t rows = source.shape[-2], columns = source.shape[-1];
  const int64_t experts = source.shape.rank() == 3 ? source.shape[0] : 1, tiles = divide_up(rows, kTileRows);
  require(rows <= kMaxSide && columns <= kMaxSide && experts <= kMaxExperts,
          "{}: weights on the GPU have at most {} rows or columns, and {} experts, got {}", name, kMaxSide, kMaxExperts,
          format_as(source.shape));
  const Geometry geometry = geometry_of(source.type);
  const int64_t tile_bytes = round_up(columns, kSpanColumns) / geometry.unit_columns() * geometry.unit_bytes();
  buffer.memory = allocate_on_device(experts * tiles * tile_bytes, name, context_->stream());

  const size_t row_bytes = byte_size(source.type, columns);
  const size_t wanted = std::max(kPackBytes, kTileRows * row_bytes);
  if (wanted > unpacked_bytes_) {
    unpacked_ = allocate_on_device(wanted, "loading");
    unpacked_bytes_ = wanted;
  }
  cudaStream_t stream = context_->stream();
  auto* device_largest = reinterpret_cast<float*>(largest_.get());
  check(cudaMemsetAsync(device_largest, 0, sizeof(float), stream), "loading weights");
  // Rows go together as far as no padding comes between them.
  const int64_t run = rows % kTileRows == 0 ? experts * rows : rows;
  for (int64_t row = 0, tile = 0; row < experts * rows && columns > 0;) {
    const int64_t count = std::min<int64_t>(run - row % run, wanted / row_bytes / kTileRows * kTileRows);
    send(source.bytes.subspan(row * row_bytes, count * row_bytes), unpacked_.get());
    pack_rows({unpacked_.get(), buffer.memory.get() + tile * tile_bytes, source.type, static_cast<int32_t>(count),
               static_cast<int32_t>(columns), static_cast<int32_t>(tile_bytes), device_largest},
              stream);
    row += count, tile += divide_up(count, kTileRows);
  }
  float largest = 0;
  check(cudaMemcpyAsync(&largest, device_largest, sizeof largest, cudaMemcpyDeviceToHost, stream), "loading weights");
  check(cudaStreamSynchronize(stream), "loading weights");
  buffer.matrix = {reinterpret_cast<const unsigned char*>(buffer.memory.get()), kernel_type_of(source.type),
                   static_cast<int32_t>(rows), static_cast<int32_t>(tile_bytes), gain_for(source.type, largest)};
}

}  // namespace skerry::cuda
