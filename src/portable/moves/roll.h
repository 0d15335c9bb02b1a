#pragma once

#include "portable/op.h"

namespace skerry::portable {

// On each axis the source index is (index - shift) mod size.
struct Roll {
  SKERRY_CONST int32_t kInputs = 1;
  Coord shifts{};

  template <class Rule>
  auto shape(Rule rule) {
    const auto x = rule.elements(0, "x");
    for (int32_t axis = -x.rank(); axis < 0; ++axis) {
      if (x[axis] > 0) shifts.axis[kMaxRank + axis] = modulo(shifts.axis[kMaxRank + axis], x[axis]);
    }
    return x;
  }

  SKERRY_FN Run from(Coord where, Source x) const {
    SKERRY_UNROLLED for (int32_t axis = 0; axis < kMaxRank; ++axis) {
      where.axis[axis] -= shifts.axis[axis];
      if (where.axis[axis] < 0) where.axis[axis] += x.shape.axis[axis];
    }
    return x.run(where, x.shape.axis[3] - where.axis[3]);
  }
};

}  // namespace skerry::portable
