#pragma once

#include "plan/splits.h"

namespace skerry {

// A copy of a graph in which each site that multiplies by a norm's result computes that norm for itself. Only the
// norm's input then crosses, which the residual needs there anyway, and the norm fuses into the products on both sides.
struct RepeatedNorms {
  RepeatedNorms(const Graph& source, Homes given);

  Graph graph;
  Homes homes;
  std::vector<int> ids;  // in `graph`, of each node of the source
};

}  // namespace skerry
