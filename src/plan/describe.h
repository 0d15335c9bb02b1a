// What a schedule does and needs, for people and tests.
#pragma once

#include <string>

#include "graph/step.h"

namespace skerry {

// In bytes, as the host would lay them out. A device may add padding and working memory.
struct Footprint {
  size_t weights = 0, caches = 0;
  size_t scratch = 0;  // with the inputs and outputs

  size_t total() const { return weights + caches + scratch; }
};

Footprint footprint(const Schedule& schedule);

// A line for each step, such as "matmul+residual q4_k: scratch@0[1, 256] down in@0[1, 64] -> out@0[1, 64]".
// Variables go by their names, and other operands by region, offset in bytes and shape.
std::string describe(const Schedule& schedule);

struct Split;

// "split 2 on cpu: 3 launches, 4096 bytes copied in". The index counts from 0.
std::string describe(const Split& split, size_t index, std::string_view device, const Schedule& schedule);

}  // namespace skerry
