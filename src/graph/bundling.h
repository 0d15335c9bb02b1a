// How a launcher finds the elements of an IndexStep that a portable::Bundle can take together.
#pragma once

#include <algorithm>
#include <utility>

#include "graph/step.h"
#include "portable/bundle.h"

namespace skerry {

template <class Op>
concept Bundles = requires { &Op::alike; };

// An outer axis of the output along which all is alike. With none, the count is 1.
struct BundledAxis {
  int axis;
  portable::Alike along;  // whose count is the axis's size
};

// Of those that best fill a bundle of `wanted`, the innermost.
inline BundledAxis bundled_axis(const IndexStep& step, int64_t wanted) {
  const portable::Coord shape = step.out.shape.padded(1);
  BundledAxis best{0, {1, {}}};
  visit_op(step.op, [&]<class Op, size_t... kInput>(const Op& op, std::index_sequence<kInput...>) {
    if constexpr (Bundles<Op>) {
      for (int axis = 0; axis < portable::kMaxRank - 1; ++axis) {
        portable::Alike along = op.alike(axis, {}, input_at(nullptr, step.inputs[kInput])...);
        if (along.count != portable::kRestOfRow || shape.axis[axis] < std::min(wanted, best.along.count)) continue;
        along.count = shape.axis[axis];
        best = {axis, along};
      }
    }
  });
  return best;
}

}  // namespace skerry
