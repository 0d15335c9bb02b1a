#include "engine/device_list.h"

#include <algorithm>
#include <ranges>

#include "backends/cuda/cuda.h"
#include "backends/devices.h"
#include "graph/streaming.h"
#include "ranks/group.h"
#include "ranks/job.h"

namespace skerry {
namespace {

// What a GPU should have beside its part of the weights, for a cache and working memory.
constexpr size_t kBytesBesideWeights = size_t{3} << 30;

// Calls `add` with each name, and says whether the devices need a host. `add` gives the device's description.
bool choose(std::string_view names, const SplitOptions& split, const std::function<size_t()>& weight_bytes,
            const std::function<DeviceInfo(const std::string&)>& add) {
  if (split.gpu_layers == 0) names = "cpu";
  require(!names.empty(), "the list of devices is empty");
  size_t count = 0, room = 0;
  bool needs_host = false;
  const auto take = [&](const std::string& name) {
    const DeviceInfo info = add(name);
    const size_t free = split.gpu_bytes > 0 ? std::min<size_t>(info.free_bytes, split.gpu_bytes) : info.free_bytes;
    room += free - std::min(free, kBytesBesideWeights);
    needs_host |= info.name != "cpu";
    ++count;
  };
  for (const auto name : std::views::split(names, ',')) {
    if (count == 0 || split.mode != SplitMode::none) take({name.begin(), name.end()});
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

std::vector<std::shared_ptr<Device>> open_ranks(std::string_view names, int threads, const SplitOptions& split) {
  std::vector<std::string> each;
  for (const auto name : std::views::split(split.gpu_layers == 0 ? "cpu" : names, ',')) {
    each.emplace_back(name.begin(), name.end());
  }
  return ranks::open_job_devices(each, threads, split.mode == SplitMode::tensor);
}

}  // namespace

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
    chosen = open_ranks(names, threads, split);
    needs_host = chosen.front()->info().name != "cpu";
  } else {
    needs_host = choose(names, split, weight_bytes, [&](const std::string& name) {
      return chosen.emplace_back(open_device(name, {.threads = threads}))->info();
    });
    if (split.mode == SplitMode::tensor) chosen = {ranks::split_by_tensors(chosen)};
  }
  return {std::move(chosen), needs_host ? open_device("cpu", {.threads = threads}) : nullptr};
}

std::vector<FitDevice> fit_devices(const DeviceList& devices) {
  require(!devices.chosen.empty(), "the list of devices is empty");
  std::vector<FitDevice> found;
  for (const std::shared_ptr<Device>& device : devices.all()) {
    found.push_back({device->info(), device->fusions(), found.size() == devices.chosen.size(),
                     dynamic_cast<const WeightStreamer*>(device.get()) != nullptr});
    if (const auto* group = dynamic_cast<const GraphDevice*>(device.get())) found.back().parts = group->ranks();
  }
  return found;
}

std::vector<FitDevice> fit_devices(std::string_view names, const SplitOptions& split, size_t weight_bytes) {
  const std::vector<DeviceInfo> present = list_devices();
  std::vector<FitDevice> found;
  const auto add = [&](const std::string& name) {
    const auto match = std::ranges::find_if(present, [&](const DeviceInfo& device) {
      return name == "auto" || device.name == name || device.name == name + ":0";
    });
    const DeviceInfo info = match == present.end() ? DeviceInfo{.name = name} : *match;
    found.push_back({info, device_fusions(info.name), false, info.name.starts_with("cuda")});
    return info;
  };
  const bool needs_host = choose(names, split, [&] { return weight_bytes; }, add);
  if (split.mode == SplitMode::tensor) {
    std::vector<DeviceInfo> parts(found.size());
    std::ranges::transform(found, parts.begin(), &FitDevice::info);
    found = {{.info = ranks::as_one_device(parts), .fusions = found[0].fusions, .parts = parts.size()}};
  }
  if (needs_host) add("cpu"), found.back().is_host = true;
  return found;
}

}  // namespace skerry
