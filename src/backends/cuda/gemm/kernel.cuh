#pragma once

#include "backends/cuda/gemm/finish.cuh"

namespace skerry::cuda {

// Without warpgroup products a block cannot move registers to its multipliers. Beyond 80 tokens they then have none
// left to load their next operand while they multiply.
constexpr bool has_width(int tokens, bool warpgroups) { return warpgroups || tokens <= 80; }

template <int kTokens>
SKERRY_DEVICE void run_gemm(const Gemm& p) {
  Ring ring(p);
  ring.init();
  const int warp = warp_index();
  if (warp >= kGemmWarps) {
    set_register_limit<72, false>();
    feed_stages<kTokens>(p, warp - kGemmWarps);
  } else {
    set_register_limit<216, true>();
    // Shared patches are gathered last, by when the other blocks have long published theirs.
    Jobs to_multiply(p), to_gather(p);
    if (p.grouped()) follow_previous_kernel();
    for (bool multiplying = true;;) {
      Job job;
      multiplying = multiplying && to_multiply.next(p, job);
      if (!multiplying && !to_gather.next_shared(p, job)) break;
      const bool whole = job.end_span - job.first_span == p.operand.spans;
      if (!multiplying && whole) continue;

      const Patch patch(p, job.patch);
      PatchSums<kTokens> sums = {};
      Groups groups{0, kTokens / 8};
      if (multiplying) {
        visit_format_on_device(p.outputs.parts[patch.part].weights.type, [&]<class Format>(Format) {
          multiply_stages<Format, kTokens>(p, job, patch, ring, sums);
        });
      } else {
        groups = SharedPatch<kTokens>(p, job.patch).gather(sums);
        if (groups.first == groups.end) continue;
      }

      if (multiplying && !whole) {
        SharedPatch<kTokens>(p, job.patch).publish(sums);
      } else {
        finish_patch<kTokens>(p, patch, groups, warp, sums);
      }
    }
  }
  if (p.twins != 0) sync_cluster();  // a block's shared memory must outlast its twin's use of it
}

template <int kTokens>
__global__ __launch_bounds__(kGemmThreads + kWarpgroupSize, 1) void gemm(const __grid_constant__ Gemm p) {
  if constexpr (has_width(kTokens, kHasWarpgroupMma)) run_gemm<kTokens>(p);
}

}  // namespace skerry::cuda
