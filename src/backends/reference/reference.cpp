#include "backends/reference/reference.h"

#include <fmt/format.h>

#include <chrono>

#include "backends/reference/kernels.h"
#include "graph/communicator.h"

namespace skerry {
namespace reference {

std::byte* Memory::address(const Operand& operand) {
  if (operand.variable) return static_cast<HostBuffer&>(*operand.variable->buffer).bytes.data() + operand.offset;
  auto& region = operand.region == Region::inputs ? inputs : operand.region == Region::outputs ? outputs : scratch;
  return region.data() + operand.offset;
}

void run(const CollectiveStep& step, Memory& memory) { run_collective(step, memory.at(step.in), memory.at(step.out)); }

namespace {

class ReferenceProgram final : public Program {
 public:
  explicit ReferenceProgram(const Schedule& schedule) : steps_(schedule.steps), memory_(schedule) {}

  std::span<std::byte> inputs() override { return memory_.inputs; }
  std::span<const std::byte> outputs() override { return memory_.outputs; }
  void run() override { profile(); }

  std::vector<double> profile() override {
    std::vector<double> seconds;
    for (const Step& step : steps_) {
      const auto start = std::chrono::steady_clock::now();
      run_step(step, memory_);
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  }

 private:
  std::vector<Step> steps_;
  Memory memory_;
};

class ReferenceDevice final : public Device {
 public:
  DeviceInfo info() const override { return {"reference", "plain loops in double precision"}; }
  Fusions fusions() const override { return {}; }

  std::shared_ptr<Buffer> load(const Variable& variable) override {
    const size_t size = byte_size(variable.type, variable.shape.elements());
    const HostTensor source = read_source(variable);
    return allocating(variable.name, size, [&] {
      auto buffer = std::make_shared<HostBuffer>();
      buffer->bytes.assign(source.bytes.begin(), source.bytes.end());
      buffer->bytes.resize(size);
      return buffer;
    });
  }

  std::unique_ptr<Program> compile(const Schedule& schedule) override {
    return allocating("a plan", schedule.input_bytes + schedule.output_bytes + schedule.scratch_bytes,
                      [&] { return std::make_unique<ReferenceProgram>(schedule); });
  }

 private:
  template <class Make>
  static auto allocating(std::string_view what, size_t bytes, const Make& make) -> decltype(make()) {
    try {
      return make();
    } catch (const std::bad_alloc&) {
      fail("out of memory: {} needs {} bytes", what, bytes);
    }
  }
};

}  // namespace
}  // namespace reference

std::shared_ptr<Device> open_reference() { return std::make_shared<reference::ReferenceDevice>(); }

}  // namespace skerry
