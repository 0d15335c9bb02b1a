#include "plan/draft.h"

#include <algorithm>

#include "base/math.h"

namespace skerry {

Draft::Draft(const Graph& graph) : nodes_(graph.nodes()), states_(nodes_.size()) {
  find_live_nodes();
  assign_memory();
}

void Draft::find_live_nodes() {
  for (int id = size() - 1; id >= 0; --id) {
    State& state = states_[id];
    const bool writes_state = node(id).is<Node::Attention>() || node(id).is<Node::DeltaNet>();
    const bool needed = node(id).is_output || writes_state || node(id).is<Node::Exchange>() || !state.readers.empty();
    state.pending = needed && !node(id).is_leaf() && node(id).shape.elements() > 0;
    std::ranges::reverse(state.readers);
    if (!state.pending) continue;
    for (const Tensor& input : node(id).inputs) states_[input.node()].readers.push_back(id);
  }
}

void Draft::assign_memory() {
  for (int id = 0; id < size(); ++id) {
    State& state = states_[id];
    const auto append_to = [&](Region region, size_t& bytes) {
      state.region = region;
      state.offset = bytes;
      bytes += round_up(byte_size(node(id).type, node(id).shape.elements()), kTensorAlignment);
    };
    // A step may name an empty operand, but reads nothing of it.
    if (node(id).is<Node::Input>() || node(id).shape.elements() == 0) {
      append_to(Region::inputs, schedule_.input_bytes);
    } else if (node(id).is_leaf()) {
      state.region = Region::variable;
    } else if (node(id).is_output) {
      append_to(Region::outputs, schedule_.output_bytes);
    } else if (state.pending) {
      append_to(Region::scratch, schedule_.scratch_bytes);
    }
  }
}

Operand Draft::result(int id) const {
  const State& state = states_[id];
  Operand whole{state.region, nullptr, state.offset, node(id).type, node(id).shape, dense_strides(node(id).shape)};
  if (state.region == Region::variable) whole.variable = std::get<std::shared_ptr<Variable>>(node(id).op);
  return whole;
}

Operand Draft::operand(const Tensor& tensor) const {
  Operand view = result(tensor.node());
  view.shape = tensor.shape();
  view.strides = tensor.strides();
  if (view.shape.elements() > 0) view.offset += byte_size(view.type, tensor.offset());
  return view;
}

PlannedGraph Draft::finish() && {
  PlannedGraph planned{std::move(schedule_), {}};
  planned.schedule.steps.reserve(steps_.size());
  for (auto& [id, step] : steps_) planned.schedule.steps.push_back(std::move(step));
  for (const State& state : states_) planned.host_places.push_back({state.region, state.offset});
  return planned;
}

}  // namespace skerry
