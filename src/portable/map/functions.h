#pragma once

#include "portable/op.h"

namespace skerry::portable {

struct Abs {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return fabs(x);
  }
};

struct Sqrt {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return sqrt(x);
  }
};

struct Exp {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return exp(x);
  }
};

struct Expm1 {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return expm1(x);
  }
};

struct Log {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return log(x);
  }
};

struct Sin {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return sin(x);
  }
};

struct Cos {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return cos(x);
  }
};

struct Tanh {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return tanh(x);
  }
};

struct Floor {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return floor(x);
  }
};

struct Ceil {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return ceil(x);
  }
};

struct Trunc {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return trunc(x);
  }
};

// Ties go to the even neighbour.
struct Round {
  SKERRY_CONST int32_t kInputs = 1;
  template <class V>
  SKERRY_FN V operator()(V x) const {
    return rint(x);
  }
};

}  // namespace skerry::portable
