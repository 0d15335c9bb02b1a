#pragma once

#include "portable/op.h"

namespace skerry::portable {

struct Maximum {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V a, V b) const {
    return larger(a, b);
  }
};

struct Minimum {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V a, V b) const {
    return smaller(a, b);
  }
};

struct Clamp {
  SKERRY_CONST int32_t kInputs = 1;
  float low = -1, high = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return clamped(x, low, high);
  }
};

struct Less {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V a, V b) const {
    return select(a < b, V(1.0f), V(0.0f));
  }
};

struct Equal {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V a, V b) const {
    return select(a == b, V(1.0f), V(0.0f));
  }
};

struct Select {
  SKERRY_CONST int32_t kInputs = 3;
  template <class V>
  SKERRY_FN V operator()(V condition, V if_true, V if_false) const {
    return select(condition == V(0.0f), if_false, if_true);
  }
};

struct Sign {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return select(x > V(0.0f), V(1.0f), select(x < V(0.0f), V(-1.0f), x));
  }
};

struct Heaviside {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return select(x > V(0.0f), V(1.0f), select(x <= V(0.0f), V(0.0f), x));
  }
};

}  // namespace skerry::portable
