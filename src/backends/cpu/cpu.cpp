#include "backends/cpu/cpu.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "backends/cpu/launch.h"
#include "backends/cpu/packing.h"
#include "base/bytes.h"
#include "base/settings.h"
#include "base/system.h"
#include "graph/mapping.h"
#include "graph/relay.h"
#include "graph/streaming.h"

namespace skerry::cpu {
namespace {

// Memory that holds nothing between runs, and grows to fit the most demanding program.
struct Workspace {
  Bytes bytes;
  size_t size = 0;

  void reserve(size_t wanted) {
    if (wanted <= size) return;
    bytes = allocate(wanted);
    size = wanted;
  }
};

// What a device's programs share.
struct Context {
  Context(int threads, const Kernels& kernels) : pool(threads), kernels(kernels) {}

  ThreadPool pool;
  const Kernels& kernels;
  Workspace scratch, shared, own;
};

class CpuProgram : public Program {
 public:
  CpuProgram(const Schedule& schedule, std::shared_ptr<Context> context, const LentRegions& lent)
      : context_(std::move(context)),
        inputs_(lent.inputs ? static_cast<const CpuProgram*>(lent.inputs)->inputs_ : allocate(schedule.input_bytes)),
        outputs_(lent.outputs ? static_cast<const CpuProgram*>(lent.outputs)->outputs_
                              : allocate(schedule.output_bytes)),
        input_bytes_(schedule.input_bytes),
        output_bytes_(schedule.output_bytes) {
    const Machine machine{context_->kernels, context_->pool.size()};
    for (const Step& any : schedule.steps) {
      launches_.push_back(std::visit([&](const auto& step) { return make_launch(step, machine); }, any));
      context_->shared.reserve(launches_.back().shared_bytes);
      thread_bytes_ = std::max(thread_bytes_, round_up(launches_.back().thread_bytes, kTensorAlignment));
    }
    context_->own.reserve(thread_bytes_ * machine.threads);
    context_->scratch.reserve(schedule.scratch_bytes);
  }

  std::span<std::byte> inputs() override { return {inputs_.get(), input_bytes_}; }
  std::span<const std::byte> outputs() override { return {outputs_.get(), output_bytes_}; }

  void run() override {
    const Frame here = frame();
    for (const Launch& launch : launches_) launch.run(here);
  }

  std::vector<double> profile() override {
    const Frame here = frame();
    std::vector<double> seconds;
    for (const Launch& launch : launches_) {
      const auto start = std::chrono::steady_clock::now();
      launch.run(here);
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  }

 private:
  Frame frame() const {
    return {.pool = context_->pool,
            .kernels = context_->kernels,
            .inputs = inputs_.get(),
            .outputs = outputs_.get(),
            .scratch = context_->scratch.bytes.get(),
            .shared = context_->shared.bytes.get(),
            .own = context_->own.bytes.get(),
            .own_stride = thread_bytes_};
  }

  std::shared_ptr<Context> context_;
  Bytes inputs_, outputs_;
  size_t input_bytes_, output_bytes_, thread_bytes_ = 0;
  std::vector<Launch> launches_;
};

// A matrix, described for a GPU that streams it.
class MatrixBuffer : public CpuBuffer, public HostMatrix {
 public:
  MatrixBuffer(Bytes bytes, size_t size, int band_rows)
      : CpuBuffer(std::move(bytes), band_rows > 0), band_rows_(band_rows), size_(size) {}

  std::span<const std::byte> span() const override { return {bytes.get(), size_}; }
  int band_rows() const override { return band_rows_; }

 private:
  int band_rows_;
  size_t size_;
};

class CpuDevice : public Device, public WeightMapper, public RegionBorrower {
 public:
  CpuDevice(int threads, const Kernels& kernels) : context_(std::make_shared<Context>(threads, kernels)) {}

  DeviceInfo info() const override {
    const std::string model = system_fact("/proc/cpuinfo", "model name");
    const HostMemory memory = host_memory();
    const int threads = context_->pool.size();
    return {.name = "cpu",
            .description = fmt::format("{}, {} thread{}, {} kernels", model.empty() ? "CPU" : model, threads,
                                       threads == 1 ? "" : "s", context_->kernels.name),
            .total_bytes = memory.total,
            .free_bytes = memory.free,
            .rounding = {.int8_group = 256}};
  }

  Fusions fusions() const override { return cpu_fusions(); }

  std::shared_ptr<Buffer> load(const Variable& variable) override {
    if (variable.use != Use::matmul) return std::make_shared<CpuBuffer>(load_dense(variable));
    return load_matrix(variable, read_source(variable));
  }

  std::shared_ptr<Buffer> map(const Variable& variable) override {
    const HostTensor source = read_source(variable);
    if (!lies_in_file(source)) return load_matrix(variable, source);
    return std::make_shared<MatrixBuffer>(shared(source), source.bytes.size(), 0);
  }

  std::unique_ptr<Program> compile(const Schedule& schedule) override { return compile_over(schedule, {}); }

  std::unique_ptr<Program> compile_over(const Schedule& schedule, const LentRegions& lent) override {
    return std::make_unique<CpuProgram>(schedule, context_, lent);
  }

 private:
  static bool lies_in_file(const HostTensor& source) {
    return source.mapped && reinterpret_cast<uintptr_t>(source.bytes.data()) % 4 == 0;
  }

  static Bytes shared(const HostTensor& source) { return {source.owner, const_cast<std::byte*>(source.bytes.data())}; }

  // A file's tensor is read where it lies, so the rows of an embedding that no token names cost no memory.
  static Bytes load_dense(const Variable& variable) {
    const HostTensor source = read_source(variable);
    if (lies_in_file(source) && variable.use == Use::plain) return shared(source);
    Bytes bytes = allocate(byte_size(variable.type, variable.shape.elements()));
    copy_bytes(source.bytes, bytes.get());
    return bytes;
  }

  // Each expert starts a new band.
  std::shared_ptr<CpuBuffer> load_matrix(const Variable& variable, const HostTensor& source) {
    const BandShape band{variable.type, context_->kernels.band_rows(), variable.shape[-1]};
    const int64_t rows = variable.shape[-2], matrix_bands = divide_up(rows, band.rows);
    const int64_t bands = (variable.shape.rank() == 3 ? variable.shape[0] : 1) * matrix_bands;
    const size_t bytes = bands * band.bytes();
    auto packed = std::make_shared<MatrixBuffer>(slabs_.allocate(bytes), bytes, band.rows);
    if (!variable.source || bytes == 0) return packed;

    // A file's pages are dropped as the packing passes them, so that even a large matrix is never resident twice.
    constexpr size_t kTaskBytes = size_t{1} << 20;
    const size_t row_bytes = byte_size(band.type, band.columns);
    const int64_t task_bands =
        divide_up(std::min<size_t>(kTaskBytes, bytes / (2 * context_->pool.size()) + 1), band.bytes());
    const auto start_of = [&](int64_t i) {
      return (i / matrix_bands * rows + i % matrix_bands * band.rows) * row_bytes;
    };
    context_->pool.for_each(divide_up(bands, task_bands), [&](int64_t task, int) {
      const int64_t begin = task * task_bands, end = std::min(bands, begin + task_bands);
      for (int64_t i = begin; i < end; ++i) {
        const int filled = static_cast<int>((start_of(i + 1) - start_of(i)) / row_bytes);
        pack_band(band, &source.bytes[start_of(i)], filled, packed->bytes.get() + i * band.bytes());
      }
      if (source.mapped) drop_pages(source.bytes.subspan(start_of(begin), start_of(end) - start_of(begin)));
    });
    if (source.mapped) drop_pages(source.bytes);  // a fault maps its neighbours too
    return packed;
  }

  std::shared_ptr<Context> context_;
  Slabs slabs_;
};

}  // namespace
}  // namespace skerry::cpu

namespace skerry {

std::vector<std::string> cpu_targets() {
  std::vector<std::string> names;
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) names.push_back(kernels.name);
  return names;
}

std::shared_ptr<Device> open_cpu(int threads, std::string_view target) {
  if (target.empty()) target = settings().cpu_target.text;
  std::string offered;
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
    if (target.empty() || target == kernels.name) return std::make_shared<cpu::CpuDevice>(threads, kernels);
    offered += (offered.empty() ? "" : ", ") + kernels.name;
  }
  fail("SKERRY_CPU_TARGET: expected one that this processor runs ({}), got \"{}\"", offered, target);
}

Fusions cpu_fusions() { return {.matmul = true, .attention = true, .experts = true, .routing = true}; }

}  // namespace skerry
