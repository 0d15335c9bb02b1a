#pragma once

#include <cstdint>

#include "portable/delta_net.h"

namespace skerry::cpu {

// One head of a delta net, for one sequence's tokens. Pointers are to its first token and to this head.
struct DeltaHead {
  static constexpr int kBlock = 16;  // tokens whose q, k and v stay in the cache while the state passes
  static constexpr int kSize = portable::kDeltaMaxSize, kTaps = portable::kDeltaMaxTaps;
  struct Rows {
    const float* first;
    int64_t stride;

    const float* operator[](int64_t token) const { return first + token * stride; }
  };

  int64_t tokens;
  int size, n, taps;
  int64_t channels[3];           // where q, k and v start, in x, the past and the weights
  Rows x, decay, beta, gate;     // the gate may be null
  const float* past[kTaps - 1];  // x of the positions before, the latest first. Null for zeros
  const float *weights, *norm;
  float rate, decay_bias, epsilon;
  const float* from;  // null for zeros
  float *to, *out;
  int64_t out_stride;

  // The kernel's own.
  alignas(64) float by_tap[kTaps][3][kSize], mixed[3][kBlock][kSize], y[kBlock][kSize];
  alignas(64) float columns[kSize * kSize];
};

}  // namespace skerry::cpu
