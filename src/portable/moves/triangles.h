#pragma once

#include "portable/op.h"

namespace skerry::portable {

enum class Triangle : int32_t { lower, strictly_lower, upper, strictly_upper };

// Keeps a triangle of each matrix. The other cells become +0, whatever they held.
struct Tri {
  SKERRY_CONST int32_t kInputs = 1;
  Triangle kept = Triangle::lower;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.elements(0, "x");
    rule.has_axis(x, -2);
    return x;
  }

  SKERRY_FN Run from(Coord where, Source x) const {
    const bool keeps_left = kept == Triangle::lower || kept == Triangle::strictly_lower;
    const bool diagonal_is_left = kept == Triangle::lower || kept == Triangle::strictly_upper;
    const int64_t left = where.axis[2] + (diagonal_is_left ? 1 : 0) - where.axis[3];
    const int64_t count = left > 0 ? left : kRestOfRow;
    return (left > 0) == keeps_left ? x.run(where, count) : run_of(0, count);
  }
};

// [..., n] -> [..., n, n]
struct Diag {
  SKERRY_CONST int32_t kInputs = 1;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.elements(0, "x");
    rule.within("the rank of x", x.rank(), 1, kMaxRank - 1);
    return x.appended(x[-1]);
  }

  SKERRY_FN Run from(Coord where, Source x) const {
    const int64_t left = where.axis[2] - where.axis[3];
    if (left == 0) return x.run({{0, where.axis[0], where.axis[1], where.axis[2]}}, 1);
    return run_of(0, left > 0 ? left : kRestOfRow);
  }
};

}  // namespace skerry::portable
