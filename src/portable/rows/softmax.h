#pragma once

#include "portable/op.h"

namespace skerry::portable {

// A row of nothing but minus infinity gives zeros.
struct Softmax {
  SKERRY_CONST int32_t kInputs = 1, kPasses = 2;
  SKERRY_CONST bool kReduces = false;

  template <class V>
  static SKERRY_FN V weight(V x, V largest) {
    return exp(x - select(largest == V(-INFINITY), V(0.0f), largest));
  }
  template <class V>
  static SKERRY_FN V share(V weight, V total) {
    return weight * select(total == V(0.0f), V(0.0f), V(1.0f) / total);
  }

  static SKERRY_FN Fold fold(int32_t pass) { return pass == 0 ? Fold::max : Fold::sum; }
  template <class V>
  SKERRY_FN V term(int32_t pass, Folds<V> folds, V, V x) const {
    return pass == 0 ? x : weight(x, folds.of[0]);
  }
  template <class V>
  SKERRY_FN V finish(Folds<V> folds, V, V x) const {
    return share(weight(x, folds.of[0]), folds.of[1]);
  }
};

// Of x * scale + slope * mask. The sink, which is the same along a row, is one more score that gets no output.
struct MaskedSoftmax {
  SKERRY_CONST int32_t kInputs = 4, kPasses = 2;
  SKERRY_CONST bool kReduces = false;
  float scale = 1;

  template <class V>
  SKERRY_FN V score(V x, V mask, V slope) const {
    return select(mask == V(-INFINITY), mask, x * V(scale) + slope * mask);
  }

  static SKERRY_FN Fold fold(int32_t pass) { return Softmax::fold(pass); }
  template <class V>
  SKERRY_FN V term(int32_t pass, Folds<V> folds, V, V x, V mask, V slope, V sink) const {
    return pass == 0 ? larger(score(x, mask, slope), sink) : Softmax::weight(score(x, mask, slope), folds.of[0]);
  }
  template <class V>
  SKERRY_FN V finish(Folds<V> folds, V, V x, V mask, V slope, V sink) const {
    const V total = folds.of[1] + Softmax::weight(sink, folds.of[0]);
    return Softmax::share(Softmax::weight(score(x, mask, slope), folds.of[0]), total);
  }
};

}  // namespace skerry::portable
