#include "backends/metal/program.h"

#include <algorithm>
#include <functional>

#include "backends/metal/lowering.h"
#include "graph/communicator.h"

namespace skerry::metal {
namespace {

// The GPU starts on a short first command buffer, and then stays busy while each next one is encoded.
constexpr size_t kFirstLaunches = 16, kLaterLaunches = 128;

struct Node {
  std::string label;
  std::vector<Launch> launches;
  std::function<void()> on_host;  // for a collective, once all before it has run
};

std::function<void()> host_work(const Step& step, const Lowering& lowering) {
  const auto* collective = std::get_if<CollectiveStep>(&step);
  if (collective == nullptr) return {};
  return [step = *collective, in = lowering(collective->in), out = lowering(collective->out)] {
    const auto at = [](const Binding& b) {
      return reinterpret_cast<float*>(b.allocation->memory->contents() + b.offset);
    };
    run_collective(step, at(in), at(out));
  };
}

using Batch = std::span<Node>;  // one command buffer

bool conflict(const Binding& a, const Binding& b) {
  return a.allocation == b.allocation && (a.written || b.written) && a.offset < b.offset + b.bytes &&
         b.offset < a.offset + a.bytes;
}

void place_barriers(Batch batch) {
  std::vector<Binding> in_flight;
  for (Node& node : batch) {
    for (Launch& launch : node.launches) {
      launch.follows_barrier =
          std::ranges::find_first_of(launch.bindings, in_flight, conflict) != launch.bindings.end();
      if (launch.follows_barrier) in_flight.clear();
      in_flight.insert(in_flight.end(), launch.bindings.begin(), launch.bindings.end());
    }
  }
}

std::vector<Batch> cut_into_batches(std::span<Node> nodes) {
  std::vector<Batch> batches;
  while (!nodes.empty()) {
    size_t count = 0;
    for (size_t launches = 0; count < nodes.size() && launches < (batches.empty() ? kFirstLaunches : kLaterLaunches);) {
      launches += nodes[count++].launches.size();
      if (nodes[count - 1].on_host) break;
    }
    place_barriers(batches.emplace_back(nodes.first(count)));
    nodes = nodes.subspan(count);
  }
  return batches;
}

class MetalProgram final : public Program {
 public:
  MetalProgram(const Schedule& schedule, const std::shared_ptr<Context>& context)
      : context_(context),
        temporaries_(context->temporaries.lock()),
        inputs_(context->allocator.allocate(schedule.input_bytes, "a plan's inputs")),
        outputs_(context->allocator.allocate(schedule.output_bytes, "a plan's outputs")),
        input_bytes_(schedule.input_bytes),
        output_bytes_(schedule.output_bytes) {
    if (!temporaries_) context->temporaries = temporaries_ = std::make_shared<Context::Temporaries>();
    for (const auto& variable : variables(schedule)) buffers_.push_back(variable->buffer);
    Lowering lowering(*context, {inputs_, outputs_, temporaries_->scratch, temporaries_->workspace});
    for (const Step& step : schedule.steps) {
      nodes_.push_back({label(step), lowering.launches_of(step), host_work(step, lowering)});
    }
    context->allocator.grow(temporaries_->scratch, schedule.scratch_bytes, "a plan's scratch memory");
    context->allocator.grow(temporaries_->workspace, lowering.workspace_bytes(), "a plan's workspace");
    batches_ = cut_into_batches(nodes_);
    committed_.reserve(nodes_.size());
  }

  std::span<std::byte> inputs() override { return {inputs_.memory->contents(), input_bytes_}; }
  std::span<const std::byte> outputs() override { return {outputs_.memory->contents(), output_bytes_}; }

  void run() override {
    if (batches_.empty()) return;
    const Capture::Scope capture(context_->capture);
    committed_.clear();
    for (const Batch batch : batches_) commit(batch, capture.is_recording());
    wait();
  }

  // Each step has a command buffer to itself, and is waited for.
  std::vector<double> profile() override {
    std::vector<double> seconds;
    for (Node& node : nodes_) {
      committed_.clear();
      commit({&node, 1}, false);
      seconds.push_back(wait());
    }
    return seconds;
  }

 private:
  void encode(const Launch& launch, Commands& commands) const {
    if (launch.follows_barrier) commands.barrier();
    commands.set_pipeline(*launch.pipeline);
    commands.set_bytes(0, launch.arguments);
    for (int index = 1; const Binding& binding : launch.bindings) {
      const Allocation& allocation = binding.allocation != nullptr ? *binding.allocation : context_->placeholder;
      commands.set_buffer(index++, *allocation.memory, binding.offset);
    }
    commands.set_threadgroup_bytes(launch.shape.threadgroup_bytes);
    commands.dispatch(launch.shape.threadgroups, launch.shape.threads);
  }

  void commit(Batch batch, bool with_debug_groups) {
    std::unique_ptr<Commands> commands = context_->driver->begin();
    for (const Node& node : batch) {
      if (with_debug_groups) commands->push_debug_group(node.label);
      for (const Launch& launch : node.launches) encode(launch, *commands);
      if (with_debug_groups) commands->pop_debug_group();
    }
    commands->commit();
    committed_.push_back(std::move(commands));
    if (!batch.back().on_host) return;
    wait();
    batch.back().on_host();
  }

  // Waits for all, even after a failure, so that none still runs when the caller goes on. Gives the GPU's time.
  double wait() {
    std::string first_failure;
    double seconds = 0;
    for (const std::unique_ptr<Commands>& commands : committed_) {
      std::string failure = commands->wait();
      if (first_failure.empty()) first_failure = std::move(failure);
      seconds += commands->gpu_seconds();
    }
    committed_.clear();
    require(first_failure.empty(), "a command buffer failed on {}: {}", context_->driver->gpu().name, first_failure);
    return seconds;
  }

  std::shared_ptr<Context> context_;
  std::shared_ptr<Context::Temporaries> temporaries_;
  Allocation inputs_, outputs_;
  size_t input_bytes_, output_bytes_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::vector<Node> nodes_;
  std::vector<Batch> batches_;
  std::vector<std::unique_ptr<Commands>> committed_;
};

}  // namespace

std::unique_ptr<Program> compile_program(const Schedule& schedule, const std::shared_ptr<Context>& context) {
  return std::make_unique<MetalProgram>(schedule, context);
}

}  // namespace skerry::metal
