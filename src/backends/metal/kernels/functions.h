// The functions of portable/math.h that Metal's library lacks, each within a few units in the last place.
#pragma once

#include "portable/math.h"

namespace skerry::portable {

SKERRY_FN float erfc(float x) {
  // With t = 1 / (1 + z / 2), a least-squares fit of erfc(z) * exp(z * z) / t up to 10.2, where erfc has underflowed.
  const float fit[] = {0.0129315481f, -0.0682030097f, 0.046201501f, 0.0975040644f, -0.102932252f,
                       -0.172033682f, 0.145742163f,   0.558943331f, 0.687160969f,  0.510791361f};
  const float z = smaller(fabs(x), 10.2f), t = 2 / (2 + z), square = z * z;
  float sum = 0;
  SKERRY_UNROLLED for (int32_t i = 0; i < 10; ++i) sum = library::fma(sum, t - 0.5f, fit[i]);
  const float tail = exp(-square) * (1 - library::fma(z, z, -square)) * t * sum;
  return x < 0 ? 2 - tail : tail;
}

SKERRY_FN float expm1(float x) {
  float series = 1;
  SKERRY_UNROLLED for (int32_t n = 10; n > 1; --n) series = 1 + series * x * (1.0f / float(n));
  return fabs(x) < 0.7f ? x * series : exp(x) - 1;
}

// The ratio makes up for the rounding of 1 + x.
SKERRY_FN float log1p(float x) {
  const float sum = 1 + x;
  return sum == 1 || sum == INFINITY ? x : log(sum) * (x / (sum - 1));
}

}  // namespace skerry::portable
