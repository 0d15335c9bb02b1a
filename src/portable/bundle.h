// A value type that runs an index op on several elements at once, where its alike() says that they are computed alike.
// They then share all the work of finding their inputs.
#pragma once

#include "portable/op.h"

namespace skerry::portable {

template <class T, int32_t kCount>
struct Bundle {
  SKERRY_FN Bundle() {}
  SKERRY_FN explicit Bundle(float value) { SKERRY_UNROLLED for (int32_t i = 0; i < kCount; ++i) of[i] = T(value); }

  T of[kCount];
};

#define SKERRY_OPERATOR(op)                                                                                  \
  template <class T, int32_t kCount>                                                                         \
  SKERRY_FN auto operator op(const SKERRY_OWN Bundle<T, kCount>& a, const SKERRY_OWN Bundle<T, kCount>& b) { \
    Bundle<decltype(a.of[0] op b.of[0]), kCount> result;                                                     \
    SKERRY_UNROLLED for (int32_t i = 0; i < kCount; ++i) result.of[i] = a.of[i] op b.of[i];                  \
    return result;                                                                                           \
  }
SKERRY_OPERATOR(+)
SKERRY_OPERATOR(-)
SKERRY_OPERATOR(*)
SKERRY_OPERATOR(/)
SKERRY_OPERATOR(<)
SKERRY_OPERATOR(>)
SKERRY_OPERATOR(==)
SKERRY_OPERATOR(!=)
#undef SKERRY_OPERATOR

template <class Condition, class T, int32_t kCount>
SKERRY_FN Bundle<T, kCount> select(const SKERRY_OWN Bundle<Condition, kCount>& condition, Bundle<T, kCount> if_true,
                                   const SKERRY_OWN Bundle<T, kCount>& if_false) {
  SKERRY_UNROLLED for (int32_t i = 0; i < kCount; ++i) {
    if_true.of[i] = select(condition.of[i], if_true.of[i], if_false.of[i]);
  }
  return if_true;
}

}  // namespace skerry::portable
