#pragma once

#include "portable/op.h"

namespace skerry::portable {

// Keeps the elements of each row whose bits are set in that row's words, the lowest bit first. The others become minus
// infinity, whatever they held.
struct KeepBits {
  SKERRY_CONST int32_t kInputs = 2;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.values(0, "x", {kAnySize, kAnySize});
    rule.indices(1, "bits", {x[0], (x[1] + 31) / 32});
    return x;
  }

  SKERRY_FN Run from(Coord where, Source x, Source bits) const {
    const int64_t column = where.axis[3];
    const uint32_t word = uint32_t(bits.integer({{0, 0, where.axis[2], column >> 5}}));
    const int64_t count = word == 0 || word == ~0u ? 32 - (column & 31) : 1;
    return (word >> (column & 31) & 1) != 0 ? x.run(where, count) : run_of(-INFINITY, count);
  }
};

}  // namespace skerry::portable
