#include "backends/cuda/streamer.h"

#include <algorithm>

#include "base/log.h"
#include "base/math.h"
#include "base/settings.h"
#include "graph/streaming.h"

namespace skerry::cuda {
namespace {

constexpr const char* kDoing = "streaming weights";

struct StreamedBuffer : Buffer {
  std::shared_ptr<Buffer> owner;
  std::span<const std::byte> bytes;
  Owned<std::byte*, cudaHostUnregister> pin;
  PackJob job;
  PackedMatrix matrix;

  void pack(const std::byte* source, std::byte* tiles, float* largest, cudaStream_t stream) const {
    PackJob placed = job;
    placed.source = source, placed.tiles = tiles, placed.largest = largest;
    job.band_rows > 0 ? pack_bands(placed, stream) : pack_rows(placed, stream);
  }
};

// The driver can still copy what is not pinned, through buffers of its own. A file's pages must stay free to go.
Owned<std::byte*, cudaHostUnregister> pin(const HostMatrix& matrix) {
  if (settings().cuda_no_pinned || matrix.band_rows() == 0) return nullptr;
  auto* start = const_cast<std::byte*>(matrix.span().data());
  const cudaError_t status = cudaHostRegister(start, matrix.span().size(), cudaHostRegisterPortable);
  if (status == cudaSuccess) return Owned<std::byte*, cudaHostUnregister>(start);
  cudaGetLastError();
  static std::once_flag warned;
  std::call_once(warned, [&] {
    log(LogLevel::warn, "prompts will be slower, since weights could not be pinned: {}", cudaGetErrorString(status));
  });
  return nullptr;
}

}  // namespace

Lanes::Lanes(size_t bytes) : bytes(bytes) {
  cudaStream_t created = nullptr;
  check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "creating a stream");
  copies.reset(created);
  for (size_t i = 0; i < 2; ++i) {
    landed[i] = allocate_on_device(bytes, kDoing), packed[i] = allocate_on_device(bytes, kDoing);
    arrived[i] = create_event(), vacated[i] = create_event();
  }
}

std::shared_ptr<Buffer> Streamer::stream(const Variable& on_host) {
  const auto* host = dynamic_cast<const HostMatrix*>(on_host.buffer.get());
  require(host != nullptr, "{} cannot be streamed, since it is no matrix in host memory", on_host.name);
  auto buffer = std::make_shared<StreamedBuffer>();
  buffer->owner = on_host.buffer;
  buffer->bytes = host->span();
  buffer->pin = pin(*host);
  buffer->job = whole_pack_job(on_host.type, on_host.shape, on_host.name);
  buffer->job.band_rows = host->band_rows();

  const size_t bytes = std::max(buffer->bytes.size(), buffer->job.packed_bytes());
  if (!lanes_ || lanes_->bytes < bytes) lanes_.reset(), lanes_ = std::make_shared<Lanes>(bytes);
  std::byte* landed = lanes_->landed[0].get();
  cudaStream_t stream = context_->stream();
  check(cudaMemcpyAsync(landed, buffer->bytes.data(), buffer->bytes.size(), cudaMemcpyHostToDevice, stream), kDoing);
  buffer->matrix =
      measure_packing(buffer->job, reinterpret_cast<float*>(lanes_->packed[1].get()), stream,
                      [&](float* largest) { buffer->pack(landed, lanes_->packed[0].get(), largest, stream); });
  return buffer;
}

Supply::Supply(Schedule& schedule, std::shared_ptr<Lanes> lanes) : lanes_(std::move(lanes)) {
  for (size_t step = 0; lanes_ && step < schedule.steps.size(); ++step) {
    size_t parts = 0;
    for (Operand* operand : operands(schedule.steps[step]).inputs) {
      const auto* source = operand->variable ? dynamic_cast<StreamedBuffer*>(operand->variable->buffer.get()) : nullptr;
      if (source == nullptr) continue;
      require(parts < lanes_->packed.size(), "{} has too many streamed matrices", label(schedule.steps[step]));
      deliveries_.push_back({step, operand->variable->buffer, lanes_->packed[parts++].get()});
      const auto placed = std::make_shared<DeviceBuffer>();
      placed->matrix = source->matrix;
      placed->matrix->data = reinterpret_cast<const unsigned char*>(deliveries_.back().tiles);
      operand->variable = std::make_shared<Variable>(*operand->variable);
      operand->variable->buffer = placed;
    }
  }
}

// Once the stream has come this far.
void Supply::send(size_t index, cudaStream_t stream) const {
  if (index >= deliveries_.size()) return;
  const size_t lane = index % 2;
  const std::span<const std::byte> bytes = static_cast<const StreamedBuffer&>(*deliveries_[index].buffer).bytes;
  cudaStream_t copies = lanes_->copies.get();
  check(cudaEventRecord(lanes_->vacated[lane].get(), stream), kDoing);
  check(cudaStreamWaitEvent(copies, lanes_->vacated[lane].get()), kDoing);
  check(cudaMemcpyAsync(lanes_->landed[lane].get(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice, copies),
        kDoing);
  check(cudaEventRecord(lanes_->arrived[lane].get(), copies), kDoing);
}

void Supply::begin(cudaStream_t stream) const { send(0, stream), send(1, stream); }

bool Supply::deliver(size_t first_step, size_t steps, cudaStream_t stream) const {
  const auto from = [&](size_t step) { return std::ranges::lower_bound(deliveries_, step, {}, &Delivery::step); };
  const std::span<const Delivery> due(from(first_step), from(first_step + steps));
  require(due.empty() || steps == 1, "weights cannot be streamed for so few tokens");
  for (const Delivery& delivery : due) {
    const size_t index = &delivery - deliveries_.data();
    check(cudaStreamWaitEvent(stream, lanes_->arrived[index % 2].get()), kDoing);
    static_cast<const StreamedBuffer&>(*delivery.buffer)
        .pack(lanes_->landed[index % 2].get(), delivery.tiles, nullptr, stream);
    send(index + 2, stream);
  }
  return !due.empty();
}

}  // namespace skerry::cuda
