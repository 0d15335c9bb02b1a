#pragma once

#include "portable/op.h"

namespace skerry::portable {

struct Copy {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return x;
  }
};

struct Add {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V a, V b) const {
    return a + b;
  }
};

struct Multiply {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V a, V b) const {
    return a * b;
  }
};

struct Scale {
  SKERRY_CONST int32_t kInputs = 1;
  float factor = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return x * V(factor);
  }
};

struct Shift {
  SKERRY_CONST int32_t kInputs = 1;
  float offset = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return x + V(offset);
  }
};

struct Subtract {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V a, V b) const {
    return a - b;
  }
};

struct Divide {
  SKERRY_CONST int32_t kInputs = 2;
  template <class V>
  SKERRY_FN V operator()(V a, V b) const {
    return a / b;
  }
};

}  // namespace skerry::portable
