#include "backends/cuda/cuda.h"

#include <fmt/format.h>

#include <cstdlib>

#include "backends/cuda/cache_layout.h"
#include "backends/cuda/loader.h"
#include "backends/cuda/program.h"
#include "base/log.h"
#include "base/settings.h"
#include "graph/streaming.h"

namespace skerry {
namespace cuda {
namespace {

constexpr int kOldestMajor = 8;

class CudaDevice final : public Device, public WeightStreamer, public RegionBorrower {
 public:
  explicit CudaDevice(int index) : context_(std::make_shared<Context>(index)), streamer_(context_) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "querying the GPU");
    description_ = fmt::format("{}, sm_{} kernels", properties.name, context_->card().code_version);
  }

  DeviceInfo info() const override {
    DeviceInfo info{
        .name = fmt::format("cuda:{}", context_->index()), .description = description_, .rounding = {.half = true}};
    info.bytes_per_second = context_->card().bytes_per_second;
    info.cached_head_size = [](int64_t size) -> int64_t { return padded_head_size(size); };
    context_->activate();
    check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "querying the GPU");
    return info;
  }

  Fusions fusions() const override { return cuda_fusions(); }

  std::shared_ptr<Buffer> load(const Variable& variable) override {
    context_->activate();
    if (!loader_) loader_ = std::make_unique<Loader>(context_);
    return loader_->load(variable);
  }

  std::shared_ptr<Buffer> stream(const Variable& on_host) override {
    context_->activate();
    return streamer_.stream(on_host);
  }

  bool is_pinned(const Buffer& streamed) const override { return Streamer::is_pinned(streamed); }

  double bus_speed() override {
    context_->activate();
    return streamer_.bus_speed();
  }

  std::unique_ptr<Program> compile(const Schedule& schedule) override { return compile_over(schedule, {}); }

  std::unique_ptr<Program> compile_over(const Schedule& schedule, const LentRegions& lent) override {
    return compile_program(schedule, context_, streamer_.lanes(), lent);
  }

 private:
  std::shared_ptr<Context> context_;
  std::unique_ptr<Loader> loader_;
  Streamer streamer_;
  std::string description_;
};

// The first call starts the driver.
cudaError_t count_gpus(int& count) {
  // The driver then passes over machine code, and compiles the sm_80 PTX that every build holds.
  if (settings().cuda_force_sm80) setenv("CUDA_FORCE_PTX_JIT", "1", 1);
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) cudaGetLastError(), count = 0;
  return status;
}

int major_version(int index) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index), "querying the GPU");
  return major;
}

}  // namespace
}  // namespace cuda

std::shared_ptr<Device> open_cuda(int index) {
  int count = 0;
  const cudaError_t status = cuda::count_gpus(count);
  require(status != cudaErrorInsufficientDriver, "CUDA needs an NVIDIA driver for CUDA {} or later, and found none",
          CUDART_VERSION / 1000);
  cuda::check(status, "looking for GPUs");
  require(index >= 0 && index < count, "there is no cuda:{}: this machine shows {} GPUs", index, count);
  const int major = cuda::major_version(index);
  require(major >= cuda::kOldestMajor, "cuda:{} has compute capability {}.x, and the kernels need {}.0 or later", index,
          major, cuda::kOldestMajor);
  return std::make_shared<cuda::CudaDevice>(index);
}

std::vector<int> cuda_indices() {
  int count = 0;
  const cudaError_t status = cuda::count_gpus(count);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver > 0 && status != cudaSuccess && status != cudaErrorNoDevice && status != cudaErrorStubLibrary) {
    log(LogLevel::warn, "not using CUDA: {}", cudaGetErrorString(status));
  }
  std::vector<int> indices;
  for (int index = 0; index < count; ++index) {
    if (cuda::major_version(index) >= cuda::kOldestMajor) {
      indices.push_back(index);
    } else {
      log(LogLevel::warn, "not using cuda:{}: the kernels need compute capability {}.0 or later", index,
          cuda::kOldestMajor);
    }
  }
  return indices;
}

}  // namespace skerry
