#pragma once

#include "portable/op.h"

namespace skerry::portable {

// Reflection does not repeat the edge. Like wrapping, it goes on for as far as it is asked to.
enum class Padding : int32_t { zero, reflect, circular };

struct Pad {
  SKERRY_CONST int32_t kInputs = 1;
  Coord before{}, after{};
  Padding mode = Padding::zero;

  template <class Rule>
  auto shape(Rule rule) const {
    auto padded = rule.elements(0, "x");
    for (int32_t axis = -padded.rank(); axis < 0; ++axis) {
      const int64_t first = before.axis[kMaxRank + axis], last = after.axis[kMaxRank + axis];
      rule.within("an amount", first, 0, kMaxElements);
      rule.within("an amount", last, 0, kMaxElements);
      rule.require(mode == Padding::zero || padded[axis] > 0 || first + last == 0,
                   "an empty axis can be padded only with zeros");
      padded[axis] += first + last;
    }
    return padded;
  }

  SKERRY_FN Run from(Coord where, Source x) const {
    int64_t count = 0, step = 0;  // the last axis sets them last
    SKERRY_UNROLLED for (int32_t axis = 0; axis < kMaxRank; ++axis) {
      const int64_t size = x.shape.axis[axis];
      int64_t i = where.axis[axis] - before.axis[axis];
      if (mode == Padding::zero) {
        if (i < 0 || i >= size) return run_of(0, axis == 3 && i < 0 ? -i : kRestOfRow);
      } else if (size == 1) {
        where.axis[axis] = step = 0;
        count = kRestOfRow;
        continue;
      } else {
        i = modulo(i, mode == Padding::circular ? size : 2 * size - 2);
      }
      const bool mirrored = i >= size;
      where.axis[axis] = mirrored ? 2 * size - 2 - i : i;
      step = mirrored ? -1 : 1;
      count = mirrored ? where.axis[axis] : size - i;
    }
    return x.run(where, count, step);
  }
};

}  // namespace skerry::portable
