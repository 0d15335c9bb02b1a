#include "backends/devices.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "backends/metal/metal.h"
#include "backends/reference/reference.h"
#include "base/thread_pool.h"

namespace skerry {
namespace {

[[noreturn]] void fail_unknown(std::string_view name) {
  fail("the device must be auto, cpu, cuda, cuda:N, metal or reference; got '{}'", name);
}

std::optional<int> cuda_index(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int index = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, index);
  return error == std::errc() && stop == end ? std::optional(index) : std::nullopt;
}

std::shared_ptr<Device> open_apple_gpu() {
  return open_metal(metal::open_apple_driver(), MetalOptions::from_settings());
}

const SimulatedDevice& simulated(std::string_view name) {
  for (const SimulatedDevice& device : simulated_devices()) {
    if (device.name == name) return device;
  }
  fail_unknown(name);
}

}  // namespace

std::vector<SimulatedDevice>& simulated_devices() {
  static std::vector<SimulatedDevice> devices;
  return devices;
}

std::shared_ptr<Device> open_device(std::string_view name, const DeviceOptions& options) {
  const int threads = std::min(options.threads, usable_processors());  // more would only take turns
  if (name == "auto") {
    if (metal::has_apple_gpu()) return open_apple_gpu();
    const std::vector<int> gpus = cuda_indices();
    return gpus.empty() ? open_cpu(threads) : open_cuda(gpus.front());
  }
  if (name == "cpu") return open_cpu(threads);
  if (name == "reference") return open_reference();
  if (const std::optional<int> index = cuda_index(name)) return open_cuda(*index);
  return name == "metal" ? open_apple_gpu() : simulated(name).open();
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  if (metal::has_apple_gpu()) devices.push_back(open_apple_gpu()->info());
  for (const int index : cuda_indices()) devices.push_back(open_cuda(index)->info());
  devices.push_back(open_cpu(0)->info());
  return devices;
}

Fusions device_fusions(std::string_view name) {
  if (name == "cpu") return cpu_fusions();
  if (name == "reference") return {};
  if (cuda_index(name)) return cuda_fusions();
  return name == "metal" ? metal_fusions() : simulated(name).fusions;
}

}  // namespace skerry
