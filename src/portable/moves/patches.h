#pragma once

#include "portable/window.h"

namespace skerry::portable {

// What each tap of a kernel meets at each position: [batch, channels * taps, positions down, positions across].
struct Patches {
  SKERRY_CONST int32_t kInputs = 1;
  Window down, across;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.elements(0, "x", {kAnySize, kAnySize, kAnySize, kAnySize});
    const int64_t height = down.positions(rule, x[2]), width = across.positions(rule, x[3]);
    return rule.sizes({x[0], rule.sizes({x[1], down.size, across.size}).elements(), height, width});
  }

  SKERRY_FN Run from(Coord where, Source x) const {
    const int64_t line = where.axis[1] / across.size, width = x.shape.axis[3];
    const int64_t row = down.under(where.axis[2], line % down.size);
    const int64_t column = across.under(where.axis[3], where.axis[1] % across.size);
    if (row < 0 || row >= x.shape.axis[2] || column >= width) return run_of(0);
    if (column < 0) return run_of(0, 1);
    const int64_t count = (width - 1 - column) / across.stride + 1;
    return x.run({{where.axis[0], line / down.size, row, column}}, count, across.stride);
  }
};

}  // namespace skerry::portable
