// The devices that a model runs on, and what the user says about dividing it among them.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "graph/device.h"

namespace skerry {

enum class SplitMode {
  none,    // only the first device
  layer,   // each has a run of layers
  tensor,  // each has a part of every layer, and together they count as one device
};

// Unless gpu_layers or cpu_expert_layers is given, the host gets what has no room and gains least from a GPU.
struct SplitOptions {
  SplitMode mode = SplitMode::layer;
  std::vector<float> shares;             // of the layers, for each chosen device; by default, as its free memory
  std::optional<int> gpu_layers;         // the last so many stay off the host. The output counts as one
  std::optional<int> cpu_expert_layers;  // the experts of the first so many go to the host
  int64_t gpu_bytes = 0;                 // the most to take of each chosen device; 0 for all that is free
  std::optional<float>
      bus_speed;  // in GB/s, for a GPU to read the host's weights; 0 for never. By default it is measured
};

// Of "none", "layer", "tensor", or llama.cpp's "row".
SplitMode split_mode_named(std::string_view name);

struct DeviceList {
  DeviceList(std::vector<std::shared_ptr<Device>> chosen, std::shared_ptr<Device> host = nullptr)
      : chosen(std::move(chosen)), host(std::move(host)) {}
  template <class Kind>
  DeviceList(std::shared_ptr<Kind> only) : chosen{std::move(only)} {}

  std::vector<std::shared_ptr<Device>> all() const;  // the host last

  std::vector<std::shared_ptr<Device>> chosen;  // they share the layers, in this order
  std::shared_ptr<Device> host;                 // takes what they have no room for; may be absent
  int host_threads = 0;                         // 0 for one on each core
};

// `names` are those of open_device(), with commas between them. The CPU is the host of any others. auto takes the first
// GPU, and more of them as far as the shares or `weight_bytes` call for. That is asked only where there are more.
// Under mpirun, the devices are those of the ranks.
DeviceList open_devices(std::string_view names, int threads, const SplitOptions& split,
                        const std::function<size_t()>& weight_bytes);

// What fitting knows of a device, which may be absent.
struct FitDevice {
  DeviceInfo info;  // with total_bytes of 0, it has room for anything
  Fusions fusions;
  bool is_host = false;
  std::function<double()> bus_speed;  // empty unless it is a WeightStreamer
  size_t parts = 1;                   // the devices that it is made of, in a split by tensors
  int threads = 0;                    // of the host; 0 for one on each core
};

// In the order of all().
std::vector<FitDevice> fit_devices(const DeviceList& devices);

// The same for what open_devices() would give. Devices that the machine lacks have no limit to their memory.
std::vector<FitDevice> fit_devices(std::string_view names, int threads, const SplitOptions& split, size_t weight_bytes);

inline bool is_gpu(std::string_view name) { return !name.starts_with("cpu") && !name.starts_with("reference"); }

// What one device holds of a model.
struct DeviceBytes {
  std::string name;
  size_t weights = 0, cache = 0;
  size_t working = 0;  // of the largest step

  size_t total() const { return weights + cache + working; }
};

}  // namespace skerry
