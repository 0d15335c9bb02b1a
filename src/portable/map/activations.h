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

struct GeluErf {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return V(0.5f) * x * erfc(x * V(-0.70710678119f));
  }
};

struct GeluQuick {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return x / (V(1.0f) + exp(x * V(-1.702f)));
  }
};

struct Sigmoid {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return V(1.0f) / (V(1.0f) + exp(-x));
  }
};

struct Relu {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return select(x <= V(0.0f), V(0.0f), x);
  }
};

struct LeakyRelu {
  SKERRY_CONST int32_t kInputs = 1;
  float slope = 0.01f;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return select(x < V(0.0f), x * V(slope), x);
  }
};

struct Elu {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return select(x < V(0.0f), expm1(x), x);
  }
};

struct Softplus {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return Relu{}(x) + log1p(exp(-fabs(x)));
  }
};

struct HardSigmoid {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return clamped(x + V(3.0f), 0, 6) * V(1.0f / 6);
  }
};

struct HardSwish {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return x * HardSigmoid{}(x);
  }
};

struct Xielu {
  SKERRY_CONST int32_t kInputs = 1;
  float alpha_negative = 0.8f, alpha_positive = 0.8f, beta = 0.5f, epsilon = -1e-6f;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    const V below = V(alpha_negative) * (expm1(smaller(x, V(epsilon))) - x);
    return select(x > V(0.0f), V(alpha_positive) * x * x, below) + V(beta) * x;
  }
};

}  // namespace skerry::portable
