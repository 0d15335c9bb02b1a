// Special values for the tuned kernels. Those round their operands to 8 or 16 bits, where an infinity may become NaN,
// and a GPU's matrix instructions mask by multiplying, which spreads it among a sequence's tokens. So a lone token must
// be finite just where the reference's is, a sequence's tokens must show the value somewhere, and all others be right.
#pragma once

#include "check/cases/inputs.h"

namespace skerry::check {

// The value must lie in one of the first `spoilt` tokens, and reach no others.
inline void expect_contained(Scene& scene, const Tensor& y, int64_t spoilt) {
  const Tensor marks = slice(y, 0, 0, spoilt) * 0.0f;
  scene.expect(spoilt == 1 ? marks : sum(reshape(marks, {-1})), "zero times the result");
  scene.expect(slice(y, 0, spoilt, y.shape()[0] - spoilt), "the later tokens");
}

// All but +0.
inline float special_value(size_t turn) { return special_values()[turn % 4]; }

}  // namespace skerry::check
