#pragma once

#include "backends/metal/pipelines.h"

namespace skerry::metal {

struct Abilities {
  bool bfloat = false;
  bool tensors = false;         // for every pair of half and float
  bool bfloat_tensors = false;  // and for bfloat with any of the three, on either side
};

// Compiles and runs a small kernel for each. One that fails is logged, and leaves its ability off.
Abilities probe(Driver& driver, Pipelines& pipelines, bool wants_tensors);

}  // namespace skerry::metal
