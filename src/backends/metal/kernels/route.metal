// A SIMD-group for each token. Each round finds the first logit after the last one found, in the order of a stable
// descending sort, and lane i keeps that of round i.
#include "backends/metal/kernels/common.h"
#include "portable/rows/softmax.h"
#include "portable/scalars.h"

kernel void route(const constant RouteArguments& a [[buffer(0)]], const device float* logits [[buffer(1)]],
                  const device float* scales [[buffer(2)]], device int* choices [[buffer(3)]],
                  device float* shares [[buffer(4)]], uint token [[threadgroup_position_in_grid]],
                  uint lane [[thread_index_in_simdgroup]]) {
  logits += long(token) * a.experts;
  ulong next = 0;  // entries below it are taken
  int choice = 0;
  for (int turn = 0; turn < a.used; ++turn) {
    ulong best = ~ulong(0);
    for (uint expert = lane; expert < uint(a.experts); expert += kLanes) {
      const ulong entry = ulong(portable::sort_key(as_type<uint>(logits[expert]), false, true)) << 32 | expert;
      if (entry >= next && entry < best) best = entry;
    }
    const uint key = simd_min(uint(best >> 32)), expert = simd_min(uint(best >> 32) == key ? uint(best) : ~0u);
    next = (ulong(key) << 32 | expert) + 1;
    if (int(lane) == turn) choice = int(expert);
  }
  const bool holds = int(lane) < a.used;
  const float logit = logits[choice];
  const float weight = portable::Softmax::weight(logit, simd_shuffle(logit, 0));
  const float share = portable::Softmax::share(weight, simd_sum(holds ? weight : 0.0f));
  if (!holds) return;
  choices[long(token) * a.used + lane] = choice;
  shares[long(token) * a.used + lane] = a.has_scales != 0 ? share * scales[choice] : share;
}
