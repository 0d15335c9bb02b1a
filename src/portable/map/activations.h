#pragma once

#include "portable/op.h"

namespace skerry::portable {

struct Silu {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return x / (V(1.0f) + exp(V(0.0f) - x));
  }
};

// GELU's tanh approximation, written as a sigmoid: 1 + tanh(u) cancels badly for negative u.
struct GeluTanh {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return x / (V(1.0f) + exp(x * (V(-1.5957691216f) - V(0.0713548163f) * x * x)));
  }
};

}  // namespace skerry::portable
