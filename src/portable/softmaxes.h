// What lets a launcher make fewer passes over a softmax than the contract of row ops asks for.
#pragma once

#include "portable/rows/softmax.h"

namespace skerry::portable {

template <class Op>
SKERRY_CONST bool kIsSoftmax = __is_same(Op, Softmax) || __is_same(Op, MaskedSoftmax);

// A part of a row may be summed against its own largest score, before the row's is known. This corrects that sum.
template <class V>
SKERRY_FN V rebased(Folds<V> part, V largest) {
  return part.of[1] * Softmax::weight(part.of[0], largest);
}

// What `finish` gives, from the element's term in the last pass.
template <class V>
SKERRY_FN V finish_term(V term, Folds<V> folds, V) {
  return Softmax::share(term, folds.of[1]);
}

template <class V>
SKERRY_FN V finish_term(V term, Folds<V> folds, V, V, V, V sink) {
  return Softmax::share(term, folds.of[1] + Softmax::weight(sink, folds.of[0]));
}

}  // namespace skerry::portable
