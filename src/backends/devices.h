#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "graph/device.h"

namespace skerry {

struct DeviceOptions {
  int threads = 0;  // for the CPU; 0 follows the cores that the process may use
};

// `name` is auto, cpu, cuda, cuda:N, metal or reference. auto takes the first GPU, or else the CPU. A device that was
// asked for by name and cannot be used is an Error that says why.
std::shared_ptr<Device> open_device(std::string_view name, const DeviceOptions& options = {});

// The devices that auto chooses among, best first.
std::vector<DeviceInfo> list_devices();

// What a kind of device fuses, for planning where it is absent.
Fusions device_fusions(std::string_view name);

// Devices for testing, which a program adds as it starts. They go by name, and auto never takes one.
struct SimulatedDevice {
  std::string_view name;
  bool listed;  // by `skerry devices`, after the real ones
  Fusions fusions;
  std::shared_ptr<Device> (*open)();
};

std::vector<SimulatedDevice>& simulated_devices();

}  // namespace skerry
