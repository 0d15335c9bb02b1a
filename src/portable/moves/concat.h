#pragma once

#include "portable/op.h"

namespace skerry::portable {

struct Concat {
  SKERRY_CONST int32_t kInputs = 2;
  int32_t along = -1;

  template <class Rule>
  auto shape(Rule rule) const {
    auto joined = rule.elements(0, "a"), pattern = joined;
    rule.has_axis(joined, along);
    pattern[along] = kAnySize;
    joined[along] += rule.elements(1, "b", pattern)[along];
    return joined;
  }

  SKERRY_FN Run from(Coord where, Source a, Source b) const {
    bool in_b = false;
    SKERRY_UNROLLED for (int32_t axis = 0; axis < kMaxRank; ++axis) {
      const bool beyond = where.axis[axis] >= a.shape.axis[axis];
      where.axis[axis] -= beyond ? a.shape.axis[axis] : 0;
      in_b = in_b || beyond;
    }
    return in_b ? b.run(where) : a.run(where, a.shape.axis[3] - where.axis[3]);
  }
};

}  // namespace skerry::portable
