// A warp routes one token. Lane j ends up with choice j.
#pragma once

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"
#include "portable/scalars.h"

namespace skerry::cuda {

struct Chosen {
  int32_t expert;
  float logit;
};

struct Route {
  const float* logits;
  const float* scales;  // or null
  int32_t* choices;
  float* shares;
  int32_t tokens, experts, used;

  static Route of(const RouteStep& step, const Lowering& lowering) {
    return {lowering.address<float>(step.logits),       lowering.address<float>(step.scales),
            lowering.address<int32_t>(step.choices),    lowering.address<float>(step.shares),
            static_cast<int32_t>(step.logits.shape[0]), static_cast<int32_t>(step.logits.shape[1]),
            static_cast<int32_t>(step.choices.shape[1])};
  }

  // `settle` gets the lane's logits as they were read, and says whether they will do.
  template <class Settle>
  SKERRY_DEVICE Chosen choose(int token, Settle settle) const {
    constexpr int kFew = 4;
    return experts <= kFew * kWarpSize ? choose_among<kFew>(token, settle)
                                       : choose_among<RouteStep::kMaxExperts / kWarpSize>(token, settle);
  }

  SKERRY_DEVICE float share_of(Chosen chosen) const {
    const bool counts = lane_index() < used;
    const float scale = counts && scales != nullptr ? __ldcg(scales + chosen.expert) : 1.0f;
    const float weight = portable::Softmax::weight(chosen.logit, __shfl_sync(kAllLanes, chosen.logit, 0));
    return portable::Softmax::share(weight, warp_reduce(counts ? weight : 0.0f, Sum{})) * scale;
  }

  SKERRY_DEVICE void store(int token, Chosen chosen, float share) const {
    if (lane_index() >= used) return;
    choices[token * used + lane_index()] = chosen.expert;
    shares[token * used + lane_index()] = share;
  }

 private:
  template <int kEach, class Settle>
  SKERRY_DEVICE Chosen choose_among(int token, Settle settle) const {
    constexpr uint32_t kTaken = 0;  // below every key
    const int lane = thread_index_here() % kWarpSize;
    const float* row = logits + static_cast<size_t>(token) * experts;
    float values[kEach];
    do {
#pragma unroll
      for (int i = 0; i < kEach; ++i) values[i] = load_relaxed(row + min(i * kWarpSize + lane, experts - 1));
    } while (!settle(values));
    uint32_t keys[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      keys[i] = i * kWarpSize + lane < experts ? portable::sort_key(__float_as_uint(values[i]), false, false) : kTaken;

    Chosen chosen{};
#pragma unroll 1
    for (int place = 0; place < used; ++place) {
      uint32_t best = keys[0];
      Chosen own{lane, values[0]};
#pragma unroll
      for (int i = 1; i < kEach; ++i) {
        if (keys[i] > best) best = keys[i], own = {i * kWarpSize + lane, values[i]};
      }
      const int expert =
          __reduce_min_sync(kAllLanes, best == __reduce_max_sync(kAllLanes, best) ? own.expert : experts);
#pragma unroll
      for (int i = 0; i < kEach; ++i) keys[i] = i * kWarpSize + lane == expert ? kTaken : keys[i];
      const float logit = __shfl_sync(kAllLanes, own.logit, expert);
      if (lane == place) chosen = {expert, logit};
    }
    return chosen;
  }
};

}  // namespace skerry::cuda
