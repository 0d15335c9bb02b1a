// What steps must move and compute at the least, to set measured times against.
#pragma once

#include <span>
#include <string>

#include "graph/step.h"

namespace skerry {

// The positions that one sequence has in a batch.
struct Stretch {
  int start = 0, count = 0;
};

struct StepCost {
  std::string label, shape;
  double bytes = 0, flops = 0;
};

StepCost cost_of(const Step& step, std::span<const Stretch> batch);

}  // namespace skerry
