// Changes to a graph that make it cheaper to cut along its variables' homes.
#pragma once

#include "plan/splits.h"

namespace skerry {

// A copy of a graph. `change` gets each node with its inputs in the copy, and gives what stands for it there.
struct Rewritten {
  Rewritten(const Graph& source, Homes given, const std::function<Tensor(Rewritten&, Node)>& change);

  // Null for a tensor that is no variable, or has no home.
  const Home* home_of(const Tensor& tensor) const;
  // The same view of another node of the copy.
  Tensor view(const Tensor& like, int node);

  Graph graph;
  Homes homes;
  std::vector<int> ids;  // in `graph`, of each node of the source
};

// Where experts have a helper, it takes its part of the choices, and the two results are added.
Rewritten share_experts(const Graph& graph, const Homes& homes);

// Each site that multiplies by a norm's result computes that norm for itself. Only the norm's input then crosses, which
// the residual needs there anyway, and the norm fuses into the products on both sides.
Rewritten repeat_norms(const Graph& graph, const Homes& homes);

}  // namespace skerry
