#include "backends/metal/probes.h"

#include <numeric>

#include "backends/metal/kernels/arguments.h"
#include "base/log.h"

namespace skerry::metal {
namespace {

void run_probe(Driver& driver, const Pipeline& pipeline) {
  const std::unique_ptr<Memory> faults = driver.allocate(msl::kThreads * sizeof(int32_t));
  const std::unique_ptr<Memory> memory = driver.allocate(size_t{msl::kTile} * msl::kTile * sizeof(float));
  require(faults && memory, "there is no memory for it");
  auto* counts = reinterpret_cast<int32_t*>(faults->contents());
  std::fill_n(counts, msl::kThreads, 1);  // so that a kernel that does nothing fails

  const std::unique_ptr<Commands> commands = driver.begin();
  commands->set_pipeline(pipeline);
  commands->set_buffer(0, *faults, 0);
  commands->set_buffer(1, *memory, 0);
  commands->set_threadgroup_bytes(msl::tile_bytes(sizeof(float)));
  commands->dispatch({}, msl::kThreads);
  commands->commit();
  const std::string failure = commands->wait();
  require(failure.empty(), "its command buffer failed: {}", failure);
  const int wrong = std::reduce(counts, counts + msl::kThreads);
  require(wrong == 0, "{} of its results were wrong", wrong);
}

}  // namespace

Abilities probe(Driver& driver, Pipelines& pipelines, bool wants_tensors) {
  const auto passes = [&](std::string_view what, const Kernel& kernel) {
    try {
      run_probe(driver, pipelines.get(kernel, msl::kThreads));
      return true;
    } catch (const Error& error) {
      log(LogLevel::warn, "using the baseline kernels, since the probe of {} failed: {}", what, error.what());
      return false;
    }
  };
  const auto tensors_of = [](Type type) {
    return Kernel{"probe_tensors", {{"TYPE", operand_name(type)}}, Language::metal4};
  };

  Abilities has{.bfloat = passes("bfloat", {"probe_bfloat"})};
  if (!wants_tensors || !driver.gpu().has_tensor_units) {
    log(LogLevel::info, "using the baseline kernels, since {}",
        wants_tensors ? "tensors need an M5 or later and macOS 26" : "SKERRY_METAL_TENSOR_DISABLE is set");
    return has;
  }
  has.tensors = passes("f16 tensors", tensors_of(Type::F16));
  has.bfloat_tensors = has.tensors && has.bfloat && passes("bfloat tensors", tensors_of(Type::BF16));
  return has;
}

}  // namespace skerry::metal
