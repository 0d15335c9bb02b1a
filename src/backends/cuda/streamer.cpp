#include "backends/cuda/streamer.h"

#include <algorithm>
#include <utility>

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

  size_t expert_bytes() const { return bytes.size() / job.matrices; }
};

void pack(const PackJob& job, cudaStream_t stream) {
  job.band_rows > 0 ? pack_bands(job, stream) : pack_rows(job, stream);
}

// The driver can still copy what is not pinned, through buffers of its own. A file's pages must stay free to go.
Owned<std::byte*, cudaHostUnregister> pin(const HostMatrix& matrix) {
  if (settings().cuda_no_pinned || matrix.band_rows() == 0) return nullptr;
  auto* start = const_cast<std::byte*>(matrix.span().data());
  const cudaError_t status =
      cudaHostRegister(start, matrix.span().size(), cudaHostRegisterPortable | cudaHostRegisterMapped);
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
  PackJob job = buffer->job;
  job.source = landed, job.tiles = lanes_->packed[0].get();
  buffer->matrix = measure_packing(job, reinterpret_cast<float*>(lanes_->packed[1].get()), stream, [&](float* largest) {
    job.largest = largest;
    pack(job, stream);
  });
  return buffer;
}

bool Streamer::is_pinned(const Buffer& streamed) {
  const auto& buffer = static_cast<const StreamedBuffer&>(streamed);
  return buffer.pin && buffer.expert_bytes() % 16 == 0;  // as fetch_experts() reads them
}

// The best of several copies, since other traffic can only slow one, and an idle link takes a while to speed up.
double Streamer::bus_speed() {
  constexpr size_t kBytes = 8 << 20;
  constexpr float kMilliseconds = 30;
  if (bus_speed_ > 0) return bus_speed_;
  const HostMemory from = allocate_on_host(kBytes);
  const DeviceMemory to = allocate_on_device(kBytes, kDoing);
  const Event start = create_event(), end = create_event();
  cudaStream_t stream = context_->stream();
  for (float spent = 0, taken = 0; spent < kMilliseconds; spent += taken) {
    check(cudaEventRecord(start.get(), stream), kDoing);
    check(cudaMemcpyAsync(to.get(), from.get(), kBytes, cudaMemcpyHostToDevice, stream), kDoing);
    check(cudaEventRecord(end.get(), stream), kDoing);
    check(cudaEventSynchronize(end.get()), kDoing);
    check(cudaEventElapsedTime(&taken, start.get(), end.get()), kDoing);
    bus_speed_ = std::max(bus_speed_, 1e3 * kBytes / taken);
  }
  log(LogLevel::debug, "the bus to cuda:{} carries {:.1f} GB/s", context_->index(), bus_speed_ / 1e9);
  return bus_speed_;
}

Supply::Supply(Schedule& schedule, std::shared_ptr<Lanes> lanes, Locate locate, cudaStream_t stream)
    : lanes_(std::move(lanes)), locate_(std::move(locate)), stream_(stream) {
  for (size_t step = 0; lanes_ && step < schedule.steps.size(); ++step) {
    const auto* experts = std::get_if<ExpertsStep>(&schedule.steps[step]);
    const bool fetches = experts != nullptr && experts->choices.shape[0] < WeightStreamer::kFewestTokens;
    size_t parts = 0;
    for (Operand* operand : operands(schedule.steps[step]).inputs) {
      const auto* source = operand->variable ? dynamic_cast<StreamedBuffer*>(operand->variable->buffer.get()) : nullptr;
      if (source == nullptr) continue;
      require(parts < lanes_->packed.size(), "{} has too many streamed matrices", label(schedule.steps[step]));
      require(!fetches || (Streamer::is_pinned(*source) && experts->choices.shape.elements() <= source->job.matrices),
              "{}: the GPU can fetch only a few experts, from pinned memory", operand->variable->name);
      deliveries_.push_back({step, operand->variable->buffer, lanes_->packed[parts++].get(),
                             fetches ? experts->choices : Operand(),
                             static_cast<int32_t>(experts != nullptr ? operand->shape[0] : source->job.matrices)});
      const auto placed = std::make_shared<DeviceBuffer>();
      placed->matrix = source->matrix;
      placed->matrix->data = reinterpret_cast<const unsigned char*>(deliveries_.back().tiles);
      operand->variable = std::make_shared<Variable>(*operand->variable);
      operand->variable->buffer = placed;
    }
  }
}

bool Supply::sends_whole_matrices() const {
  return std::ranges::any_of(deliveries_, [](const Delivery& delivery) { return !delivery.choices; });
}

std::optional<size_t> Supply::first_shared_step() const {
  const auto first = std::ranges::find_if(deliveries_, [](const Delivery& each) {
    return each.choices || each.experts < static_cast<const StreamedBuffer&>(*each.buffer).job.matrices;
  });
  return first == deliveries_.end() ? std::nullopt : std::optional(first->step);
}

PackJob Supply::job_of(size_t index) const {
  const Delivery& delivery = deliveries_[index];
  PackJob job = static_cast<const StreamedBuffer&>(*delivery.buffer).job;
  job.source = lanes_->landed[index % 2].get(), job.tiles = delivery.tiles;
  job.matrices = delivery.experts;
  if (!delivery.choices) return job;
  job.choices = reinterpret_cast<const int32_t*>(locate_(delivery.choices));
  job.experts = std::exchange(job.matrices, static_cast<int32_t>(delivery.choices.shape.elements()));
  return job;
}

// They leave once the program's stream has come this far.
void Supply::send_until(size_t end, const Operand& known_choices) {
  for (; sent_ < std::min(end, deliveries_.size()); ++sent_) {
    const Operand& choices = deliveries_[sent_].choices;
    if (choices && (choices.region != known_choices.region || choices.offset != known_choices.offset)) return;
    const size_t lane = sent_ % 2;
    const auto& buffer = static_cast<const StreamedBuffer&>(*deliveries_[sent_].buffer);
    cudaStream_t copies = lanes_->copies.get();
    check(cudaEventRecord(lanes_->vacated[lane].get(), stream_), kDoing);
    check(cudaStreamWaitEvent(copies, lanes_->vacated[lane].get()), kDoing);
    if (choices) {
      void* mapped = nullptr;
      check(cudaHostGetDevicePointer(&mapped, buffer.pin.get(), 0), kDoing);
      fetch_experts(job_of(sent_), static_cast<std::byte*>(mapped), buffer.expert_bytes(), copies);
    } else {
      check(cudaMemcpyAsync(lanes_->landed[lane].get(), buffer.bytes.data(),
                            buffer.expert_bytes() * deliveries_[sent_].experts, cudaMemcpyHostToDevice, copies),
            kDoing);
    }
    check(cudaEventRecord(lanes_->arrived[lane].get(), copies), kDoing);
  }
}

void Supply::begin() {
  sent_ = 0;
  send_until(2, {});
}

bool Supply::deliver(size_t first_step, size_t steps) {
  const auto from = [&](size_t step) -> size_t {
    return std::ranges::lower_bound(deliveries_, step, {}, &Delivery::step) - deliveries_.begin();
  };
  const size_t begin = from(first_step), end = from(first_step + steps);
  require(begin == end || steps == 1, "weights cannot be streamed for so few tokens");
  for (size_t index = begin; index < end; ++index) {
    send_until(index + 2, deliveries_[index].choices);
    check(cudaStreamWaitEvent(stream_, lanes_->arrived[index % 2].get()), kDoing);
    pack(job_of(index), stream_);
    send_until(index + 3, deliveries_[index].choices);
  }
  return begin != end;
}

}  // namespace skerry::cuda
