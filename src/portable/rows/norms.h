#pragma once

#include "portable/op.h"

namespace skerry::portable {

struct RmsNorm {
  SKERRY_CONST int32_t kInputs = 1, kPasses = 1;
  SKERRY_CONST bool kReduces = false;
  float epsilon = 1e-6f;

  static SKERRY_FN Fold fold(int32_t) { return Fold::sum; }
  template <class V>
  SKERRY_FN V term(int32_t, Folds<V>, V, V x) const {
    return x * x;
  }
  template <class V>
  SKERRY_FN V finish(Folds<V> folds, V count, V x) const {
    return x * (V(1.0f) / sqrt(folds.of[0] / count + V(epsilon)));
  }
};

// residual + rms_norm(x) * weight, for models that norm a block's result.
struct AddNormed {
  SKERRY_CONST int32_t kInputs = 3, kPasses = 1;
  SKERRY_CONST bool kReduces = false;
  float epsilon = 1e-6f;

  static SKERRY_FN Fold fold(int32_t) { return Fold::sum; }
  template <class V>
  SKERRY_FN V term(int32_t, Folds<V>, V, V x, V, V) const {
    return x * x;
  }
  template <class V>
  SKERRY_FN V finish(Folds<V> folds, V count, V x, V weight, V residual) const {
    return residual + RmsNorm{epsilon}.finish(folds, count, x) * weight;
  }
};

struct LayerNorm {
  SKERRY_CONST int32_t kInputs = 1, kPasses = 2;
  SKERRY_CONST bool kReduces = false;
  float epsilon = 1e-5f;

  static SKERRY_FN Fold fold(int32_t) { return Fold::sum; }
  template <class V>
  SKERRY_FN V term(int32_t pass, Folds<V> folds, V count, V x) const {
    if (pass == 0) return x;
    const V centred = x - folds.of[0] / count;
    return centred * centred;
  }
  template <class V>
  SKERRY_FN V finish(Folds<V> folds, V count, V x) const {
    return (x - folds.of[0] / count) * (V(1.0f) / sqrt(folds.of[1] / count + V(epsilon)));
  }
};

struct L2Norm {
  SKERRY_CONST int32_t kInputs = 1, kPasses = 1;
  SKERRY_CONST bool kReduces = false;
  float epsilon = 1e-12f;  // the least length that a row is divided by

  static SKERRY_FN Fold fold(int32_t) { return Fold::sum; }
  template <class V>
  SKERRY_FN V term(int32_t, Folds<V>, V, V x) const {
    return x * x;
  }
  template <class V>
  SKERRY_FN V finish(Folds<V> folds, V, V x) const {
    return x * (V(1.0f) / larger(sqrt(folds.of[0]), V(epsilon)));
  }
};

}  // namespace skerry::portable
