#pragma once

#include <algorithm>
#include <vector>

#include "graph/step.h"

namespace skerry::cuda {

// In bytes. Only outputs and inputs of 32-bit elements are ever compared.
inline size_t end_of(const Operand& operand) {
  int64_t last = 0;
  for (int axis = 0; axis < operand.shape.rank(); ++axis) last += (operand.shape[axis] - 1) * operand.strides[axis];
  return operand.offset + (last + 1) * sizeof(float);
}

inline bool same_memory(const Operand& a, const Operand& b) {
  return a.region == b.region && a.offset == b.offset && a.shape == b.shape;
}

inline bool overlaps(const Operand& output, const Operand& other) {
  return output.region == other.region && output.offset < end_of(other) && other.offset < end_of(output);
}

inline bool any_overlap(const std::vector<const Operand*>& outputs, const std::vector<const Operand*>& others) {
  return std::ranges::any_of(outputs, [&](const Operand* output) {
    return std::ranges::any_of(others, [&](const Operand* other) { return overlaps(*output, *other); });
  });
}

}  // namespace skerry::cuda
