#include "backends/metal/metal.h"

#include <fmt/format.h>

#include <charconv>

#include "backends/metal/context.h"
#include "backends/metal/program.h"
#include "base/log.h"
#include "base/settings.h"

namespace skerry {
namespace metal {
namespace {

class MetalDevice final : public Device {
 public:
  MetalDevice(std::unique_ptr<Driver> driver, const MetalOptions& options)
      : context_(std::make_shared<Context>(std::move(driver), options)) {
    log(LogLevel::info, "{}: {}", info().name, info().description);
  }

  DeviceInfo info() const override {
    const Gpu& gpu = context_->driver->gpu();
    const Abilities& has = context_->abilities;
    return {.name = gpu.name,
            .description = fmt::format("{}, has bfloat = {}, has tensor = {}{}", gpu.description, has.bfloat,
                                       has.tensors, has.tensors && !has.bfloat_tensors ? " (not for bfloat)" : ""),
            .total_bytes = gpu.working_set_bytes,
            .free_bytes = context_->allocator.free_bytes(),
            .rounding = {.half = true}};
  }

  Fusions fusions() const override { return metal_fusions(); }

  std::shared_ptr<Buffer> load(const Variable& variable) override {
    return std::make_shared<VariableBuffer>(context_, variable);
  }

  std::unique_ptr<Program> compile(const Schedule& schedule) override { return compile_program(schedule, context_); }

  void capture_next_run(const std::string& path) override { context_->capture.request_next(path); }

 private:
  std::shared_ptr<Context> context_;
};

}  // namespace
}  // namespace metal

MetalOptions MetalOptions::from_settings() {
  MetalOptions options{.tensors = !settings().metal_tensor_disable};
  if (const Setting& run = settings().metal_capture_compute) {
    const char* end = run.text.data() + run.text.size();
    require(std::from_chars(run.text.data(), end, options.captured_run).ptr == end && options.captured_run > 0,
            "SKERRY_METAL_CAPTURE_COMPUTE must count a computation from 1, got '{}'", run.text);
  }
  return options;
}

std::shared_ptr<Device> open_metal(std::unique_ptr<metal::Driver> driver, const MetalOptions& options) {
  return std::make_shared<metal::MetalDevice>(std::move(driver), options);
}

Fusions metal_fusions() { return {.matmul = true, .attention = true, .experts = true, .routing = true}; }

}  // namespace skerry
