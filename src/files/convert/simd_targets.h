// To be included before Highway.
#pragma once

// Vectors of unknown size cannot be members, and the other targets add build time but nothing for floats.
#define HWY_DISABLED_TARGETS \
  (HWY_ALL_SVE | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
