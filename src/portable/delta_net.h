// What a gated delta net does to single values, around its rule. DeltaNetStep has the whole.
#pragma once

#include "portable/map/activations.h"

namespace skerry::portable {

SKERRY_CONST int32_t kDeltaMaxTaps = 4, kDeltaMaxSize = 128;

// The state is multiplied by its exp before a token is learnt.
template <class V>
SKERRY_FN V delta_log_decay(V decay, V bias, V rate) {
  return rate * Softplus{}(decay + bias);
}

// What q and k are multiplied by. Unlike l2_norm, this adds epsilon under the root.
template <class V>
SKERRY_FN V delta_inverse_length(V sum_of_squares, float epsilon) {
  return V(1.0f) / sqrt(sum_of_squares + V(epsilon));
}

// What a head's results are multiplied by, before the norm's weight and the gate.
template <class V>
SKERRY_FN V delta_inverse_rms(V sum_of_squares, int32_t size, float epsilon) {
  return delta_inverse_length(sum_of_squares / V(static_cast<float>(size)), epsilon);
}

}  // namespace skerry::portable
