#pragma once

#include "backends/cuda/gemm/finish.cuh"

namespace skerry::cuda {

// Without warpgroup products a block cannot move registers to its multipliers. Beyond 80 tokens they then have none
// left to load their next operand while they multiply.
constexpr bool has_width(int tokens, bool warpgroups) { return warpgroups || tokens <= 80; }

constexpr int kTeamStrips = 4;  // that each of its threads holds

// With few tokens, a kernel of its own for the operand would take longer than the products.
SKERRY_DEVICE void make_own_rows(const Gemm& p, StageBarriers& shared) {
  const uint32_t threads = kGemmThreads / p.teams, team = threadIdx.x / threads, token = team * gridDim.x + blockIdx.x;
  if (token < p.operand.input.tokens) {
    make_operand_row<kTeamStrips, true>(
        p.operand, token,
        {threadIdx.x - team * threads, threads, 2 + team, shared.of_warps + team * threads / kWarpSize});
  }
  sync_first<kGemmThreads>();
  if (threadIdx.x == 0) add_release(p.operand_counter());
}

template <int kTokens>
SKERRY_DEVICE void finish_by_group(const Gemm& p, const Patch& patch, const SharedPatch<kTokens>& shared, int warp) {
  const Groups groups = shared.own_groups();
#pragma unroll 1
  for (int group = groups.first; group < groups.end; ++group) {
    const int token = patch.token_block * kTokens + 8 * group;
    const Finisher<8> finisher(p, patch, token, p.operand.token_factors + token, {0, 1}, warp);
    PatchSums<8> total = {};
    shared.gather_group(group, total);
    finisher.finish(total, nullptr);
  }
  for (int group = groups.first; group < groups.end; ++group) shared.vacate_group(group);
}

// Shared patches are gathered last, by when the other blocks have long published theirs.
template <int kTokens>
SKERRY_DEVICE void work_through_jobs(const Gemm& p, Ring& ring, int warp) {
  Jobs jobs(p);
  for (bool multiplying = true;;) {
    Job job;
    if (multiplying && !jobs.next(p, job)) multiplying = false, jobs.restart_shared(p);
    if (!multiplying && !jobs.next_shared(p, job)) break;
    const bool whole = job.end_span - job.first_span == p.operand.spans;
    if (!multiplying && whole) continue;

    const Patch patch(p, job.patch);
    PatchSums<kTokens> sums = {};
    Groups groups{0, kTokens / 8};
    const int token = patch.token_block * kTokens;
    const float* factors = p.operand.token_factors + token;
    if (multiplying) {
      visit_format_on_device(p.outputs.parts[patch.part].weights.type, [&]<class Format>(Format) {
        multiply_stages<Format, kTokens>(p, job, patch, ring, sums);
      });
      factors = ring.terms<kTokens>().factors;
    } else {
      const SharedPatch<kTokens> shared(p, job.patch, patch);
      if (shared.by_group()) {
        finish_by_group(p, patch, shared, warp);
        continue;
      }
      groups = shared.own_groups();
      shared.gather_blocks(groups, sums);
      if (groups.first == groups.end) continue;
    }

    if (multiplying && !whole) {
      SharedPatch<kTokens>(p, job.patch, patch).publish(sums);
    } else {
      Finisher<kTokens>(p, patch, token, factors, groups, warp).finish(sums, ring.terms<kTokens>().pairs);
    }
    if (!multiplying) continue;
    __syncwarp();  // the stores have waited for all that was read of the stage
    ring.release_if(ring.empty(), true);
    ring.advance();
  }
}

template <int kTokens>
SKERRY_DEVICE void run_gemm(const Gemm& p) {
  Ring ring(p);
  ring.init();
  const int warp = warp_index();
  if (warp >= kGemmWarps) {
    set_register_limit<72, false>();
    feed_stages<kTokens>(p, uniform(thread_index_here() / kWarpSize) - kGemmWarps);  // `warp` may be spilt
  } else {
    set_register_limit<216, true>();
    if (p.grids.bytes != 0) {
      p.grids.start_copy<kGemmThreads>(ring.grids());
      wait_for_copies();
      sync_first<kGemmThreads>();
    }
    if (p.teams != 0) prefetch_norm_weight(p.operand.input);
    outlast_previous_kernel();
    if (p.teams != 0) make_own_rows(p, ring.barriers());
    work_through_jobs<kTokens>(p, ring, warp);
  }
  if (p.twins != 0) sync_cluster();  // a block's shared memory must outlast its twin's use of it
}

template <int kTokens>
__global__ __launch_bounds__(kGemmThreads + kWarpgroupSize, 1) void gemm(const __grid_constant__ Gemm p) {
  if constexpr (has_width(kTokens, kHasWarpgroupMma)) run_gemm<kTokens>(p);
}

}  // namespace skerry::cuda
