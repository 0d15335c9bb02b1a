#include "engine/device_list.h"

#include <algorithm>
#include <ranges>

#include "backends/cuda/cuda.h"
#include "backends/devices.h"
#include "base/thread_pool.h"
#include "graph/streaming.h"
#include "ranks/group.h"
#include "ranks/job.h"

namespace skerry {
namespace {

// What a GPU should have beside its part of the weights, for a cache and working memory.
constexpr size_t kBytesBesideWeights = size_t{3} << 30;

// That of PCIe 4, for a card that the machine lacks.
constexpr double kUsualBusSpeed = 24e9;

std::vector<std::string> each_name(std::string_view names, const SplitOptions& split) {
  if (split.gpu_layers == 0) return {"cpu"};
  require(!names.empty(), "the list of devices is empty");
  std::vector<std::string> each;
  for (const auto name : std::views::split(names, ',')) each.emplace_back(name.begin(), name.end());
  return each;
}

// Calls `add` with each name, and says whether the devices need a host. `add` gives the device's description.
bool choose(std::string_view names, const SplitOptions& split, const std::function<size_t()>& weight_bytes,
            const std::function<DeviceInfo(const std::string&)>& add) {
  size_t count = 0, room = 0;
  bool needs_host = false;
  const auto take = [&](const std::string& name) {
    const DeviceInfo info = add(name);
    const size_t free = split.gpu_bytes > 0 ? std::min<size_t>(info.free_bytes, split.gpu_bytes) : info.free_bytes;
    room += free - std::min(free, kBytesBesideWeights);
    needs_host |= info.name != "cpu";
    ++count;
  };
  for (const std::string& name : each_name(names, split)) {
    if (count == 0 || split.mode != SplitMode::none) take(name);
  }
  if (names != "auto" || split.mode == SplitMode::none || !needs_host) return needs_host;
  for (const std::vector<int> gpus = cuda_indices(); count < gpus.size();) {
    if (split.mode != SplitMode::tensor &&
        (split.shares.empty() ? room >= weight_bytes() : count >= split.shares.size()))
      break;
    take("cuda:" + std::to_string(gpus[count]));
  }
  return needs_host;
}

}  // namespace

SplitMode split_mode_named(std::string_view name) {
  if (name == "none") return SplitMode::none;
  if (name == "layer") return SplitMode::layer;
  require(name == "tensor" || name == "row", "the split mode should be none, layer or tensor, but is '{}'", name);
  return SplitMode::tensor;
}

std::vector<std::shared_ptr<Device>> DeviceList::all() const {
  std::vector<std::shared_ptr<Device>> devices = chosen;
  if (host) devices.push_back(host);
  return devices;
}

DeviceList open_devices(std::string_view names, int threads, const SplitOptions& split,
                        const std::function<size_t()>& weight_bytes) {
  std::vector<std::shared_ptr<Device>> chosen;
  bool needs_host = false;
  if (ranks::job_size() > 1 && split.mode != SplitMode::none) {
    chosen = ranks::open_job_devices(each_name(names, split), threads, split.mode == SplitMode::tensor);
    needs_host = chosen.front()->info().name != "cpu";
  } else {
    needs_host = choose(names, split, weight_bytes, [&](const std::string& name) {
      return chosen.emplace_back(open_device(name, {.threads = threads}))->info();
    });
    if (split.mode == SplitMode::tensor) chosen = {ranks::split_by_tensors(chosen)};
  }
  DeviceList devices(std::move(chosen), needs_host ? open_device("cpu", {.threads = threads}) : nullptr);
  devices.host_threads = std::min(threads, usable_processors());
  return devices;
}

std::vector<FitDevice> fit_devices(const DeviceList& devices) {
  require(!devices.chosen.empty(), "the list of devices is empty");
  std::vector<FitDevice> found;
  for (const std::shared_ptr<Device>& device : devices.all()) {
    found.push_back({device->info(), device->fusions(), found.size() == devices.chosen.size()});
    if (auto streamer = std::dynamic_pointer_cast<WeightStreamer>(device)) {
      found.back().bus_speed = [streamer] { return streamer->bus_speed(); };
    }
    if (const auto* group = dynamic_cast<const GraphDevice*>(device.get())) found.back().parts = group->ranks();
  }
  found.back().threads = devices.host_threads;
  return found;
}

std::vector<FitDevice> fit_devices(std::string_view names, int threads, const SplitOptions& split,
                                   size_t weight_bytes) {
  const std::vector<DeviceInfo> present = list_devices();
  std::vector<FitDevice> found;
  const auto add = [&](const std::string& name) {
    const auto match = std::ranges::find_if(present, [&](const DeviceInfo& device) {
      return name == "auto" || device.name == name || device.name == name + ":0";
    });
    const DeviceInfo info = match == present.end() ? DeviceInfo{.name = name} : *match;
    found.push_back({info, device_fusions(info.name)});
    if (info.name.starts_with("cuda")) {
      found.back().bus_speed = [info] {
        return info.total_bytes == 0 ? kUsualBusSpeed
                                     : dynamic_cast<WeightStreamer&>(*open_device(info.name)).bus_speed();
      };
    }
    return info;
  };
  const bool needs_host = choose(names, split, [&] { return weight_bytes; }, add);
  if (split.mode == SplitMode::tensor) {
    std::vector<DeviceInfo> parts(found.size());
    std::ranges::transform(found, parts.begin(), &FitDevice::info);
    found = {{.info = ranks::as_one_device(parts), .fusions = found[0].fusions, .parts = parts.size()}};
  }
  if (needs_host) add("cpu"), found.back().is_host = true;
  found.back().threads = threads;
  return found;
}

}  // namespace skerry
