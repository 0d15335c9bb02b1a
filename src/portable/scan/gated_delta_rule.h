#pragma once

#include "portable/op.h"

namespace skerry::portable {

// The state decays by exp(g), learns `beta` of what it gets wrong of v when asked for k, and is then asked for q.
struct GatedDeltaRule {
  SKERRY_CONST int32_t kInputs = 5;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto v = rule.values(0, "v", {kAnySize, kAnySize, kAnySize, kAnySize});
    const auto q = rule.values(1, "q", {v[0], v[1], kAnySize, kAnySize});
    rule.values(2, "k", q);
    const int64_t rates = rule.values(3, "g", {v[0], v[1], v[2], kAnySize})[3];
    rule.values(4, "beta", {v[0], v[1], v[2]});
    rule.require(rates == 1 || rates == q[3], "g must hold 1 or {} values for each head, got {}", q[3], rates);
    rule.require(q[2] > 0 && v[2] % q[2] == 0, "v's heads must be a multiple of q's, got {} and {}", v[2], q[2]);
    return rule.sizes({v[0], v[2], v[3], q[3]});
  }

  template <class V, class State, class In>
  SKERRY_FN V step(SKERRY_OWN State& state, Coord where, In v, In q, In k, In g, In beta) const {
    const int64_t head = where.axis[2];
    const Coord key{{where.axis[0], where.axis[1], head / (v.shape.axis[2] / q.shape.axis[2]), 0}};
    const Coord rates{{where.axis[0], where.axis[1], head, 0}};
    V decay = exp(g(rates)), recalled(0.0f), out(0.0f);
    SKERRY_UNROLLED for (int32_t part = 0; part < state.parts(); ++part) {
      if (g.shape.axis[3] > 1) decay = exp(state.row(g, rates, part));
      state.set(part, state.get(part) * decay);
      recalled = recalled + state.get(part) * state.row(k, key, part);
    }
    const V change = (v(where) - state.total(recalled)) * beta({{0, where.axis[0], where.axis[1], head}});
    SKERRY_UNROLLED for (int32_t part = 0; part < state.parts(); ++part) {
      state.set(part, state.get(part) + state.row(k, key, part) * change);
      out = out + state.get(part) * state.row(q, key, part);
    }
    return state.total(out);
  }
};

}  // namespace skerry::portable
