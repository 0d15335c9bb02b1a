#include "backends/devices.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/table.h"

namespace skerry::cli {
namespace {

class Devices : public Command {
 public:
  void declare(Options& options) override { add_json_flag(options, json_); }

  void run() override {
    Table table({"name", "memory", "free", "description"});
    auto list = nlohmann::ordered_json::array();
    std::vector<DeviceInfo> devices = list_devices();
    for (const SimulatedDevice& device : simulated_devices()) {
      if (device.listed) devices.push_back(device.open()->info());
    }
    for (const DeviceInfo& device : devices) {
      table.add({device.name, format_bytes(device.total_bytes), format_bytes(device.free_bytes), device.description});
      list.push_back({{"name", device.name},
                      {"description", device.description},
                      {"total_bytes", device.total_bytes},
                      {"free_bytes", device.free_bytes}});
    }
    json_ ? print_json(list) : table.print();
  }

 private:
  bool json_ = false;
};

const Registration<Devices> registration({.name = "devices",
                                          .summary = "List the devices that can run models, best first",
                                          .example = "skerry devices"});

}  // namespace
}  // namespace skerry::cli
