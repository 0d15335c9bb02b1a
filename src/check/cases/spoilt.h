// Special values for the tuned kernels. Those round their operands to 8 or 16 bits, where an infinity may become NaN.
// So a result must be finite just where the reference's is, and right in the tokens that the value cannot reach.
#pragma once

#include "check/cases/inputs.h"

namespace skerry::check {

// The value may reach `count` tokens from `first` on.
inline void expect_contained(Scene& scene, const Tensor& y, int64_t first, int64_t count) {
  scene.expect(slice(y, 0, 0, first), "the earlier tokens");
  scene.expect(slice(y, 0, first, count) * 0.0f, "zero times the result");
  scene.expect(slice(y, 0, first + count, y.shape()[0] - first - count), "the later tokens");
}

// All but +0.
inline float special_value(size_t turn) { return special_values()[turn % 4]; }

}  // namespace skerry::check
