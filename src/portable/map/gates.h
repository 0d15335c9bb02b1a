#pragma once

#include "portable/map/activations.h"

namespace skerry::portable {

struct Glu {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V gate, V up) const {
    return Sigmoid{}(gate)*up;
  }
};

struct Reglu {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V gate, V up) const {
    return Relu{}(gate)*up;
  }
};

struct Swiglu {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V gate, V up) const {
    return Silu{}(gate)*up;
  }
};

struct GegluTanh {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V gate, V up) const {
    return GeluTanh{}(gate)*up;
  }
};

struct GegluErf {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V gate, V up) const {
    return GeluErf{}(gate)*up;
  }
};

struct GegluQuick {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V gate, V up) const {
    return GeluQuick{}(gate)*up;
  }
};

// The gate of gpt-oss.
struct SwigluClamped {
  SKERRY_CONST int32_t kInputs = 2;
  float alpha = 1.702f, limit = 7;
  template <class V>
  SKERRY_FN V operator()(V gate, V up) const {
    const V capped = smaller(gate, V(limit));
    return capped / (V(1.0f) + exp(capped * V(-alpha))) * (clamped(up, -limit, limit) + V(1.0f));
  }
};

}  // namespace skerry::portable
