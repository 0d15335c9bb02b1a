#pragma once

#include "portable/op.h"

namespace skerry::portable {

// Solves a x = b for b [batch, n, 1, columns] and the lower triangle of a [batch, n, n]. The state is a column of x.
struct ForwardSubstitution {
  SKERRY_CONST int32_t kInputs = 2;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto b = rule.values(0, "b", {kAnySize, kAnySize, 1, kAnySize});
    rule.values(1, "a", {b[0], b[1], b[1]});
    return rule.sizes({b[0], 1, b[3], b[1]});
  }

  template <class V, class State, class In>
  SKERRY_FN V step(SKERRY_OWN State& state, Coord where, In b, In a) const {
    const int64_t batch = where.axis[0], i = where.axis[1];
    const V row = V(float(i));
    V known(0.0f);
    SKERRY_UNROLLED for (int32_t part = 0; part < state.parts(); ++part) {
      known =
          known + select(state.position(part) < row, state.get(part) * state.row(a, {{0, batch, i, 0}}, part), V(0.0f));
    }
    const V x = (b(where) - state.total(known)) / a({{0, batch, i, i}});
    SKERRY_UNROLLED for (int32_t part = 0; part < state.parts(); ++part) {
      state.set(part, select(state.position(part) == row, x, state.get(part)));
    }
    return x;
  }
};

}  // namespace skerry::portable
