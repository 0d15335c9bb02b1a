#pragma once

#include "portable/op.h"

namespace skerry::portable {

// Mamba's selective scan: state = state * exp(dt * a) + b * x * dt, and the output is its product with c.
struct SsmScan {
  SKERRY_CONST int32_t kInputs = 5;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.values(0, "x", {kAnySize, kAnySize, kAnySize, kAnySize});
    rule.values(1, "dt", {x[0], x[1], x[2]});
    const auto b = rule.values(3, "b", {x[0], x[1], kAnySize, kAnySize});
    rule.values(4, "c", b);
    const int64_t rates = rule.values(2, "a", {x[2], kAnySize})[1];
    rule.require(rates == 1 || rates == b[3], "a must hold 1 or {} values for each head, got {}", b[3], rates);
    rule.require(b[2] > 0 && x[2] % b[2] == 0, "the heads must be a multiple of the groups, got {} and {}", x[2], b[2]);
    return rule.sizes({x[0], x[2], x[3], b[3]});
  }

  template <class V, class State, class In>
  SKERRY_FN V step(SKERRY_OWN State& state, Coord where, In x, In dt, In a, In b, In c) const {
    const int64_t head = where.axis[2];
    const Coord group{{where.axis[0], where.axis[1], head / (x.shape.axis[2] / b.shape.axis[2]), 0}};
    const Coord rates{{0, 0, head, 0}};
    const V time = dt({{0, where.axis[0], where.axis[1], head}}), input = x(where) * time;
    V decay = exp(time * a(rates)), out(0.0f);
    SKERRY_UNROLLED for (int32_t part = 0; part < state.parts(); ++part) {
      if (a.shape.axis[3] > 1) decay = exp(time * state.row(a, rates, part));
      state.set(part, state.get(part) * decay + state.row(b, group, part) * input);
      out = out + state.get(part) * state.row(c, group, part);
    }
    return state.total(out);
  }
};

}  // namespace skerry::portable
