// A warp routes one token.
#pragma once

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"
#include "portable/scalars.h"

namespace skerry::cuda {

struct __align__(8) Chosen {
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

  // Leaves the choices in shared memory. `settle` gets the lane's logits as they were read, and says whether they will
  // do.
  template <class Settle>
  SKERRY_DEVICE void choose(int token, Chosen* chosen, Settle settle) const {
    constexpr int kFew = 4;
    experts <= kFew* kWarpSize ? choose_among<kFew>(token, chosen, settle)
                               : choose_among<RouteStep::kMaxExperts / kWarpSize>(token, chosen, settle);
    __syncwarp();
  }

  // In these two, lane j has choice j.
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

  // All of it, for logits that are there already. `chosen` is the warp's own shared memory.
  SKERRY_DEVICE void route(int token, Chosen* chosen) const {
    choose(token, chosen, [](const auto&) { return true; });
    const Chosen own = chosen[lane_index() % used];
    store(token, own, share_of(own));
  }

 private:
  // A lane has adjacent experts, so that of equal keys the lowest lane's comes first. A round is one reduction and one
  // vote.
  template <int kEach, class Settle>
  SKERRY_DEVICE void choose_among(int token, Chosen* chosen, Settle settle) const {
    constexpr uint32_t kTaken = 0;  // below every key
    const int lane = thread_index_here() % kWarpSize, first = lane * kEach;
    const float* row = logits + static_cast<size_t>(token) * experts;
    float values[kEach];
    do {
#pragma unroll
      for (int i = 0; i < kEach; ++i) values[i] = load_relaxed(row + min(first + i, experts - 1));
    } while (!settle(values));
    uint32_t keys[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      keys[i] = first + i < experts ? portable::sort_key(__float_as_uint(values[i]), false, false) : kTaken;

#pragma unroll 1
    for (int place = 0, count = used; place < count; ++place) {
      uint32_t best = kTaken;
#pragma unroll
      for (const uint32_t key : keys) best = max(best, key);
      const uint32_t top = __reduce_max_sync(kAllLanes, best);
      Chosen own{};
#pragma unroll
      for (int i = kEach - 1; i >= 0; --i) own = keys[i] == best ? Chosen{first + i, values[i]} : own;
      const bool wins = __ballot_sync(kAllLanes, best == top) << (kWarpSize - 1 - lane) == 1u << (kWarpSize - 1);
#pragma unroll
      for (int i = 0; i < kEach; ++i) keys[i] = wins && own.expert == first + i ? kTaken : keys[i];
      if (wins) chosen[place] = own;
    }
  }
};

}  // namespace skerry::cuda
