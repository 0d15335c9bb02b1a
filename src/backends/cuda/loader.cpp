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

PackJob whole_pack_job(Type type, const Shape& shape, const std::string& name) {
  constexpr int64_t kMaxSide = 1 << 22;  // lets kernels count in 32 bits
  const int64_t rows = shape[-2], columns = shape[-1], experts = shape.rank() == 3 ? shape[0] : 1;
  require(rows <= kMaxSide && columns <= kMaxSide && experts <= kMaxExperts,
          "{}: weights on the GPU have at most {} rows or columns, and {} experts, got {}", name, kMaxSide, kMaxExperts,
          format_as(shape));
  const Geometry geometry = geometry_of(type);
  const int64_t tile_bytes = round_up(columns, kSpanColumns) / geometry.unit_columns() * geometry.unit_bytes();
  return {.type = type,
          .matrices = static_cast<int32_t>(experts),
          .rows = static_cast<int32_t>(rows),
          .columns = static_cast<int32_t>(columns),
          .tile_bytes = static_cast<int32_t>(tile_bytes)};
}

PackedMatrix measure_packing(const PackJob& job, float* largest, cudaStream_t stream,
                             const std::function<void(float* largest)>& pack) {
  check(cudaMemsetAsync(largest, 0, sizeof(float), stream), "loading weights");
  pack(largest);
  float found = 0;
  check(cudaMemcpyAsync(&found, largest, sizeof found, cudaMemcpyDeviceToHost, stream), "loading weights");
  check(cudaStreamSynchronize(stream), "loading weights");
  return {reinterpret_cast<const unsigned char*>(job.tiles), kernel_type_of(job.type), job.rows, job.tile_bytes,
          gain_for(job.type, found)};
}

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
  PackJob whole = whole_pack_job(source.type, source.shape, name);
  cudaStream_t stream = context_->stream();
  buffer.memory = allocate_on_device(whole.packed_bytes(), name, stream);
  whole.tiles = buffer.memory.get();

  const size_t row_bytes = byte_size(source.type, whole.columns);
  const size_t wanted = std::max(kPackBytes, kTileRows * row_bytes);
  if (wanted > unpacked_bytes_) {
    unpacked_ = allocate_on_device(wanted, "loading");
    unpacked_bytes_ = wanted;
  }
  buffer.matrix = measure_packing(whole, reinterpret_cast<float*>(largest_.get()), stream, [&](float* largest) {
    PackJob piece = whole;
    piece.source = unpacked_.get(), piece.matrices = 1, piece.largest = largest;
    // Rows go together as far as no padding comes between them.
    const int64_t rows = int64_t{whole.matrices} * whole.rows, run = whole.rows % kTileRows == 0 ? rows : whole.rows;
    for (int64_t row = 0; row < rows && whole.columns > 0; row += piece.rows) {
      piece.rows = static_cast<int32_t>(std::min<int64_t>(run - row % run, wanted / row_bytes / kTileRows * kTileRows));
      send(source.bytes.subspan(row * row_bytes, piece.rows * row_bytes), unpacked_.get());
      pack_rows(piece, stream);
      piece.tiles += piece.packed_bytes();
    }
  });
}

}  // namespace skerry::cuda
