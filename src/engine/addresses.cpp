#include "engine/addresses.h"

#include "plan/placement.h"

namespace skerry {

Addresses::Addresses(const Fit& fit, const ModelSpec& spec, const Cache& cache) : bus_(fit.bus) {
  const Assignment& assignment = fit.assignment;
  for (size_t i = 0; i < spec.weights.size(); ++i) {
    const Variable& weight = *spec.weights[i];
    resident_[&weight] = {assignment.weights[i]};
    if (assignment.streamed_to[i] < 0) continue;
    streamed_[&weight] = {assignment.streamed_to[i], unloaded_copy(weight)};
    if (weight.use != Use::matmul) continue;
    HostMatrices& group = groups_[group_of(weight)];
    if (is_of_experts(weight)) group.experts = weight.shape[0], group.used = spec.experts_used;
    group.width = spec.width;
    group.bytes += total_bytes({&spec.weights[i], 1});
    group.weights += weight.shape.elements();
  }
  for (size_t i = 0; i < cache.variables().size(); ++i)
    resident_[cache.variables()[i].get()] = {assignment.states[i / 2]};
}

// Tokens are counted for each group, since the last block may run for only a few of a step's.
Homes Addresses::homes_for(const Graph& graph) const {
  std::map<Group, int64_t> tokens;
  for (const Node& node : graph.nodes()) {
    if (!node.is<Node::Matmul>() && !node.is<Node::Experts>()) continue;
    const std::shared_ptr<Variable> matrix = variable_of(node_of(node.inputs[1]));
    if (streamed_.contains(matrix.get())) tokens[group_of(*matrix)] = node.shape[0];
  }
  Homes homes = resident_;
  for (const auto& [weight, on_gpu] : streamed_) {
    const auto count = tokens.find(group_of(*weight));
    if (count == tokens.end()) continue;
    const HostMatrices& group = groups_.at(count->first);
    if (const int64_t experts = bus_.streamed_experts(group, count->second); experts == group.experts) {
      homes[weight] = on_gpu;
    } else {
      homes[weight].helper = {on_gpu.site, on_gpu.stand_in, bus_.fetched_choices(group, count->second), experts};
    }
  }
  return homes;
}

}  // namespace skerry
