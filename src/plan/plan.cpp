#include "plan/plan.h"

#include <fmt/format.h>

#include "graph/relay.h"
#include "plan/graph_device.h"
#include "plan/passes.h"

namespace skerry {
namespace {

// Stands in for a device's program where there are no steps.
class EmptyProgram final : public Program {
 public:
  explicit EmptyProgram(size_t input_bytes) : inputs_(input_bytes) {}

  std::span<std::byte> inputs() override { return inputs_; }
  std::span<const std::byte> outputs() override { return {}; }
  void run() override {}
  std::vector<double> profile() override { return {}; }

 private:
  std::vector<std::byte> inputs_;
};

template <class Byte>
std::span<Byte> bytes_of(const Tensor& tensor, const PlannedGraph& planned, Region region, std::span<Byte> memory) {
  const char* role = region == Region::inputs ? "input" : "output";
  require(static_cast<size_t>(tensor.node()) < planned.host_places.size(), "plan: the {} is not from its graph", role);
  const size_t bytes = byte_size(tensor.type(), tensor.shape().elements());
  if (bytes == 0) return {};
  const PlannedGraph::Place& place = planned.host_places[tensor.node()];
  const size_t start = place.offset + byte_size(tensor.type(), tensor.offset());
  require(place.region == region && tensor.strides() == dense_strides(tensor.shape()) && start + bytes <= memory.size(),
          "plan: expected a dense {} of its graph, got another tensor of {}", role, tensor.shape());
  return memory.subspan(start, bytes);
}

}  // namespace

PlannedGraph plan_graph(const Graph& graph, const Fusions& fusions) {
  Draft draft(graph);
  if (fusions.attention) fuse_attention(draft);
  if (fusions.routing) fuse_routing(draft);
  if (fusions.experts) fuse_experts(draft, fusions);
  if (fusions.matmul) fuse_matmuls(draft, fusions);
  lower_rest(draft);
  PlannedGraph planned = std::move(draft).finish();
  pack_scratch(planned.schedule);
  return planned;
}

void load_variable(Variable& variable, Device& device) {
  if (variable.device_id != 0 && variable.device_id != device.id()) {
    fail("{} is already loaded on another device, so {} cannot use it", variable.name, device.info().name);
  }
  if (!variable.buffer) variable.buffer = device.load(variable);
  variable.device_id = device.id();
}

Plan::Plan(const Graph& graph, Device& device, const Plan* inputs_of, const Plan* outputs_of)
    : planned_(plan_graph(graph, device.fusions())) {
  for (const Step& step : schedule().steps) {
    const std::string reason = device.refusal(step);
    if (!reason.empty()) fail("{} cannot run {}: {}", device.info().name, label(step), reason);
  }
  for (const std::shared_ptr<Variable>& variable : variables(schedule())) load_variable(*variable, device);
  if (schedule().steps.empty()) {
    program_ = std::make_unique<EmptyProgram>(schedule().input_bytes);
  } else if (auto* planner = dynamic_cast<GraphDevice*>(&device)) {
    program_ = planner->compile_graph(graph, planned_.schedule);
  } else if (auto* borrower = dynamic_cast<RegionBorrower*>(&device)) {
    const auto lent = [&](const Plan* other, size_t Schedule::* bytes) {
      const bool serves =
          other != nullptr && !other->schedule().steps.empty() && other->schedule().*bytes >= schedule().*bytes;
      return serves ? other->program_.get() : nullptr;
    };
    program_ = borrower->compile_over(
        schedule(), {lent(inputs_of, &Schedule::input_bytes), lent(outputs_of, &Schedule::output_bytes)});
  } else {
    program_ = device.compile(schedule());
  }
}

void Plan::run() { program_->run(); }

std::vector<double> Plan::profile() { return program_->profile(); }

std::span<std::byte> Plan::input_bytes(const Tensor& tensor) {
  return bytes_of(tensor, planned_, Region::inputs, program_->inputs());
}

std::span<const std::byte> Plan::output_bytes(const Tensor& tensor) {
  return bytes_of(tensor, planned_, Region::outputs, program_->outputs());
}

}  // namespace skerry
