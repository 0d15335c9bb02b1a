#include "backends/devices.h"

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"

namespace skerry {
namespace {

[[noreturn]] void fail_unknown(std::string_view name) {
  fail("the device must be auto, cpu, cuda, cuda:N or reference, and one that this build has; got '{}'", name);
}

}  // namespace

std::shared_ptr<Device> open_device(std::string_view name, const DeviceOptions& options) {
  if (name == "auto" || name == "cpu") return open_cpu(options.threads);
  if (name == "reference") return open_reference();
  fail_unknown(name);
}

std::vector<DeviceInfo> list_devices() { return {open_cpu(0)->info()}; }

Fusions device_fusions(std::string_view name) {
  if (name == "cpu") return cpu_fusions();
  if (name == "reference") return {};
  fail_unknown(name);
}

}  // namespace skerry
