#pragma once

#include <functional>
#include <utility>

#include "backends/reference/kernels.h"
#include "backends/reference/reference.h"

namespace skerry {

// The reference, with a function of the test's own in place of each step's kernel.
class TamperedDevice final : public Device {
 public:
  using Kernel = std::function<void(const Step&, reference::Memory&)>;

  TamperedDevice(const Rounding& rounding, Kernel kernel) : rounding_(rounding), kernel_(std::move(kernel)) {}

  DeviceInfo info() const override { return {.name = "tampered", .rounding = rounding_}; }
  Fusions fusions() const override { return {}; }
  std::shared_ptr<Buffer> load(const Variable& variable) override { return reference_->load(variable); }
  std::unique_ptr<Program> compile(const Schedule& schedule) override {
    return std::make_unique<TamperedProgram>(schedule, kernel_);
  }

 private:
  class TamperedProgram final : public Program {
   public:
    TamperedProgram(const Schedule& schedule, Kernel kernel)
        : steps_(schedule.steps), memory_(schedule), kernel_(std::move(kernel)) {}

    std::span<std::byte> inputs() override { return memory_.inputs; }
    std::span<const std::byte> outputs() override { return memory_.outputs; }
    std::vector<double> profile() override { return {}; }
    void run() override {
      for (const Step& step : steps_) kernel_(step, memory_);
    }

   private:
    std::vector<Step> steps_;
    reference::Memory memory_;
    Kernel kernel_;
  };

  std::shared_ptr<Device> reference_ = open_reference();
  Rounding rounding_;
  Kernel kernel_;
};

}  // namespace skerry
