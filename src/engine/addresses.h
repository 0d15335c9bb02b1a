// Gives the planner each variable's home, for the step at hand.
#pragma once

#include "engine/fit.h"
#include "plan/splits.h"

namespace skerry {

class Addresses {
 public:
  Addresses(const Fit& fit, const ModelSpec& spec, const Cache& cache);

  int device_of(const Variable& variable) const { return resident_.at(&variable).site; }

  // The weights that can be streamed, with their stand-ins, which start unloaded.
  const Homes& streamed() const { return streamed_; }
  void note_unpinned() { bus_.pinned = false; }

  Homes homes_for(const Graph& graph) const;

 private:
  // A block's experts go together, with their biases, and so do the parts of its MLP.
  using Group = std::pair<std::optional<int>, bool>;
  static Group group_of(const Variable& weight) { return {block_of(weight.name), is_of_experts(weight)}; }

  Homes resident_, streamed_;
  std::map<Group, HostMatrices> groups_;
  BusShare bus_;
};

}  // namespace skerry
