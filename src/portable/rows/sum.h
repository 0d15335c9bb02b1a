#pragma once

#include "portable/op.h"

namespace skerry::portable {

struct Sum {
  SKERRY_CONST int32_t kInputs = 1, kPasses = 1;
  SKERRY_CONST bool kReduces = true;
  int32_t averages = 0;

  static SKERRY_FN Fold fold(int32_t) { return Fold::sum; }
  template <class V>
  SKERRY_FN V term(int32_t, Folds<V>, V, V x) const {
    return x;
  }
  template <class V>
  SKERRY_FN V finish(Folds<V> folds, V count) const {
    return averages != 0 ? folds.of[0] / count : folds.of[0];
  }
};

}  // namespace skerry::portable
