#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "api/c_boundary.h"
#include "api/named_ops.h"
#include "base/bytes.h"
#include "skerry/tensors.h"

using namespace skerry;

struct skerry_device {
  std::shared_ptr<Device> device;
};

struct skerry_variable {
  std::shared_ptr<Variable> variable;
};

struct skerry_weights {
  ModelFile file;
};

struct skerry_tensor {
  Tensor tensor;
};

struct skerry_graph {
  const skerry_tensor* keep(const Tensor& tensor) { return &tensors.emplace_back(skerry_tensor{tensor}); }

  Graph graph;
  std::deque<skerry_tensor> tensors;
};

struct skerry_plan {
  SplitPlan plan;
  SplitPlan::Observer observer;
  std::string description;
};

namespace {

Value value_of(const skerry_argument& argument, const Graph& graph) {
  if (argument.tensor != nullptr) {
    require(&argument.tensor->tensor.graph() == &graph, "an op's tensor belongs to another graph");
    return argument.tensor->tensor;
  }
  if (argument.text != nullptr) return argument.text;
  if (argument.list != nullptr) return std::vector(argument.list, argument.list + argument.list_size);
  return argument.number;
}

void copy_exactly(std::span<const std::byte> from, std::span<std::byte> to, const Tensor& tensor) {
  require(from.size() == to.size(), "cannot copy {} bytes into {}, for a tensor of {} {}", from.size(), to.size(),
          tensor.type(), tensor.shape());
  copy_bytes(from, to.data());
}

}  // namespace

skerry_status skerry_device_open(const char* name, int threads, skerry_device** device) {
  return guarded([&] {
    auto& result = *PRESENT(device);
    result = new skerry_device{open_device(PRESENT(name), {.threads = threads})};
  });
}

skerry_status skerry_device_capture_next_run(skerry_device* device, const char* path) {
  return guarded([&] { PRESENT(device)->device->capture_next_run(PRESENT(path)); });
}

skerry_status skerry_variable_new(const char* name, const char* type, const int64_t* shape, size_t rank,
                                  const char* use, const void* data, size_t bytes, skerry_variable** variable) {
  return guarded([&] {
    auto& result = *PRESENT(variable);
    HostTensor values{type_named(PRESENT(type)), Shape(ARRAY(shape, rank))};
    if (const auto* first = static_cast<const std::byte*>(data)) {
      values = HostTensor::from(values.type, values.shape, std::vector(first, first + bytes));
      if (bytes == 0) values.bytes = {first, 0};  // too few bytes, rather than none given
    }
    result = new skerry_variable{make_variable(PRESENT(name), std::move(values), use_named(PRESENT(use)))};
  });
}

skerry_status skerry_variable_place(skerry_variable* variable, skerry_device* device) {
  return guarded([&] { load_variable(*PRESENT(variable)->variable, *PRESENT(device)->device); });
}

skerry_status skerry_weights_open(const char* path, skerry_weights** weights) {
  return guarded([&] {
    auto& result = *PRESENT(weights);
    result = new skerry_weights{open_model_file(PRESENT(path))};
  });
}

skerry_status skerry_weights_variable(const skerry_weights* weights, const char* name, const char* use,
                                      skerry_variable** variable) {
  return guarded([&] {
    auto& result = *PRESENT(variable);
    result = new skerry_variable{read_variable(PRESENT(weights)->file, PRESENT(name), use_named(PRESENT(use)))};
  });
}

skerry_status skerry_graph_new(skerry_graph** graph) {
  return guarded([&] {
    auto& result = *PRESENT(graph);
    result = new skerry_graph;
  });
}

skerry_status skerry_graph_input(skerry_graph* graph, const char* type, const int64_t* shape, size_t rank,
                                 const skerry_tensor** tensor) {
  return guarded([&] {
    *PRESENT(tensor) = PRESENT(graph)->keep(graph->graph.input(type_named(PRESENT(type)), Shape(ARRAY(shape, rank))));
  });
}

skerry_status skerry_graph_variable(skerry_graph* graph, const skerry_variable* variable,
                                    const skerry_tensor** tensor) {
  return guarded([&] { *PRESENT(tensor) = PRESENT(graph)->keep(graph->graph.variable(PRESENT(variable)->variable)); });
}

skerry_status skerry_graph_output(skerry_graph* graph, const skerry_tensor* value, const skerry_tensor** tensor) {
  return guarded([&] { *PRESENT(tensor) = PRESENT(graph)->keep(graph->graph.output(PRESENT(value)->tensor)); });
}

skerry_status skerry_graph_apply(skerry_graph* graph, const char* op, const skerry_argument* arguments,
                                 size_t argument_count, const skerry_tensor** results, size_t result_count) {
  return guarded([&] {
    Graph& target = PRESENT(graph)->graph;
    const NamedOp& found = find_op(PRESENT(op));
    require(result_count == found.result_count, "{}: the result count must be {}, got {}", op, found.result_count,
            result_count);
    PRESENT(results);
    std::vector<Argument> given;
    if (found.takes_graph()) given.push_back({"", &target});
    for (const skerry_argument& argument : ARRAY(arguments, argument_count)) {
      given.push_back({argument.name != nullptr ? argument.name : "", value_of(argument, target)});
    }
    std::ranges::transform(found.apply(given), results, [&](const Tensor& result) { return graph->keep(result); });
  });
}

const char* skerry_op_signature(size_t index) {
  const char* result = nullptr;
  guarded([&] {
    static const std::vector<std::string> signatures = [] {
      std::vector<std::string> all(named_ops().size());
      std::ranges::transform(named_ops(), all.begin(), &NamedOp::signature);
      return all;
    }();
    if (index < signatures.size()) result = signatures[index].c_str();
  });
  return result;
}

skerry_status skerry_tensor_describe(const skerry_tensor* tensor, const char** type, const int64_t** shape,
                                     size_t* rank) {
  return guarded([&] {
    const Tensor& value = PRESENT(tensor)->tensor;
    std::tie(*PRESENT(type), *PRESENT(shape), *PRESENT(rank)) =
        std::tuple(info(value.type()).name.c_str(), value.shape().begin(), value.shape().rank());
  });
}

skerry_status skerry_plan_new(const skerry_graph* graph, skerry_device* const* devices, size_t device_count,
                              skerry_plan** plan) {
  return skerry_plan_new_watched(graph, devices, device_count, nullptr, 0, nullptr, nullptr, plan);
}

skerry_status skerry_plan_new_watched(const skerry_graph* graph, skerry_device* const* devices, size_t device_count,
                                      const skerry_tensor* const* watched, size_t watched_count,
                                      skerry_observer observer, void* context, skerry_plan** plan) {
  return guarded([&] {
    auto& result = *PRESENT(plan);
    Devices opened;
    for (const skerry_device* device : ARRAY(devices, device_count)) opened.push_back(PRESENT(device)->device);
    const Graph& whole = PRESENT(graph)->graph;
    std::vector<int> nodes;
    for (const skerry_tensor* tensor : ARRAY(watched, watched_count)) {
      require(&PRESENT(tensor)->tensor.graph() == &whole, "a watched tensor belongs to another graph");
      PRESENT(observer);
      nodes.push_back(tensor->tensor.node());
    }
    const auto watch = [&](const Intermediate& what) { return std::ranges::count(nodes, what.node) > 0; };
    const auto observe = [=](const Intermediate& what, std::span<const std::byte> bytes) {
      for (size_t i = 0; i < nodes.size(); ++i) {
        if (nodes[i] != what.node) continue;
        const skerry_intermediate seen{i,
                                       what.op.c_str(),
                                       info(what.type).name.c_str(),
                                       what.shape.begin(),
                                       static_cast<size_t>(what.shape.rank()),
                                       bytes.data(),
                                       bytes.size()};
        observer(&seen, context);
      }
    };
    result = new skerry_plan{SplitPlan(whole, opened, watch), observe};
  });
}

skerry_status skerry_plan_describe(skerry_plan* plan, const char** text) {
  return guarded([&] { *PRESENT(text) = (PRESENT(plan)->description = PRESENT(plan)->plan.describe()).c_str(); });
}

skerry_status skerry_plan_write(skerry_plan* plan, const skerry_tensor* input, const void* data, size_t bytes) {
  return guarded([&] {
    const std::span<std::byte> to = PRESENT(plan)->plan.input<std::byte>(PRESENT(input)->tensor);
    copy_exactly({static_cast<const std::byte*>(bytes == 0 ? data : PRESENT(data)), bytes}, to, input->tensor);
  });
}

skerry_status skerry_plan_run(skerry_plan* plan) {
  return guarded([&] { PRESENT(plan)->plan.run(plan->observer); });
}

skerry_status skerry_plan_read(skerry_plan* plan, const skerry_tensor* output, void* data, size_t bytes) {
  return guarded([&] {
    const std::span<const std::byte> from = PRESENT(plan)->plan.output<std::byte>(PRESENT(output)->tensor);
    copy_exactly(from, {static_cast<std::byte*>(bytes == 0 ? data : PRESENT(data)), bytes}, output->tensor);
  });
}

void skerry_device_free(skerry_device* device) { delete device; }
void skerry_variable_free(skerry_variable* variable) { delete variable; }
void skerry_weights_free(skerry_weights* weights) { delete weights; }
void skerry_graph_free(skerry_graph* graph) { delete graph; }
void skerry_plan_free(skerry_plan* plan) { delete plan; }
