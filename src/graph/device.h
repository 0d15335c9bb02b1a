// The interface that a back end implements.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/step.h"

namespace skerry {

// A variable's memory. Each back end derives its own.
class Buffer {
 public:
  virtual ~Buffer() = default;
};

// The optional fields of steps that a back end's kernels implement. The planner leaves the others unset.
struct Fusions {
  bool matmul = false;     // MatmulStep's norm, bias, gate, residual and several parts
  bool attention = false;  // AttentionStep's norms and rotation
  bool experts = false;    // ExpertsStep's norm, bias, gate, shares and residual
  bool routing = false;    // RouteStep
};

// How coarsely a device's kernels may round the operands of products. The conformance suite's bounds follow from it.
struct Rounding {
  // Columns that may share a scale: of int8 activations for quantised weights, or of int16 operands for F16 and BF16.
  int32_t int8_group = 0;
  // Other operands of matmul and attention may keep only the digits of an f16, or of a bf16 against BF16 weights.
  bool half = false;
};

struct DeviceInfo {
  std::string name;         // as --device takes it: "cpu", "cuda:0"
  std::string description;  // the hardware, and the kernels chosen for it
  size_t total_bytes = 0, free_bytes = 0;
  Rounding rounding;
  double bytes_per_second = 0;  // the memory's rated speed; 0 where it is not known
  int64_t (*cached_head_size)(int64_t size) = [](int64_t size) { return size; };  // with any padding
};

// A schedule made ready to run many times. Running it allocates nothing and builds nothing.
class Program {
 public:
  virtual ~Program() = default;

  // Host memory for Region::inputs and Region::outputs. Inputs keep their values between runs.
  virtual std::span<std::byte> inputs() = 0;
  virtual std::span<const std::byte> outputs() = 0;

  // Returns once the outputs can be read.
  virtual void run() = 0;

  // Runs once, and gives the seconds that each step of the schedule took.
  virtual std::vector<double> profile() = 0;
};

// A device's programs run one at a time, and may share their scratch memory. Buffers and programs keep alive what
// they need of it.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;
  virtual Fusions fusions() const = 0;

  // Why the device cannot run a step, or nothing if it can. One that runs steps also runs the fusions that it lists.
  virtual std::string refusal(const Step&) const { return {}; }

  // Gives the variable's memory, filled from its source or with zeros. Running out of memory is an Error.
  virtual std::shared_ptr<Buffer> load(const Variable& variable) = 0;

  // Every variable in the schedule has been loaded by this device.
  virtual std::unique_ptr<Program> compile(const Schedule& schedule) = 0;

  // Records the next run of a program in a trace at `path`, for the GPU's debugger. Only Metal can.
  virtual void capture_next_run(const std::string& path);

  // Unlike an address, it is never used again for another device.
  uint64_t id() const { return id_; }

 private:
  static inline std::atomic<uint64_t> last_id_;
  uint64_t id_ = ++last_id_;
};

}  // namespace skerry
