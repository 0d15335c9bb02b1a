#pragma once

#include "backends/cuda/chain/attention.cuh"
#include "backends/cuda/chain/keeper.cuh"
#include "backends/cuda/chain/matvec.cuh"
#include "backends/cuda/chain/rowwise.cuh"
#include "backends/cuda/chain/streamer.cuh"

namespace skerry::cuda {

template <bool kRich>
SKERRY_DEVICE void attend_slots(const ChainStep& step, Worker& worker) {
  const TokenAttention& p = step.attention;
  for (int slot = first_slot(); slot < p.slots; slot += gridDim.x) {
    if (!p.same_stretches) {
      const Stretch stretch = worker.index == 0 ? stretch_of(p, slot) : Stretch{};
      sync_first<kWorkerThreads>();
      if (threadIdx.x == 0) ChainShared::get().stretch = stretch;
      sync_first<kWorkerThreads>();
    }
    if (!kRich || p.plain) {
      visit_head_size<kRich ? 512 : kPartColumns>(
          p.a.size, [&](auto size) SKERRY_INLINE { AttentionWorker<size(), true>(step, worker).run(); });
    } else {
      visit_head_size(p.a.size, [&](auto size) SKERRY_INLINE { AttentionWorker<size(), false>(step, worker).run(); });
    }
  }
}

// The last worker does this while the first ones finish the step.
SKERRY_DEVICE void share_out(const ChosenExperts& e, const Worker& worker) {
  const int token = static_cast<int>(blockIdx.x) / e.token_blocks, lane = lane_index();
  if (token >= e.route.tokens || worker.index != kWorkers - 1) return;
  const Chosen chosen = wait_for_choices(e)[min(lane, e.used - 1)];
  const float share = e.route.share_of(chosen);
  if (lane < e.used) ChainShared::get().shares[lane] = share;
  if (blockIdx.x == token * e.token_blocks.value) e.route.store(token, chosen, share);
}

// A chain's speed hangs on the instruction cache, so only a rich one has the code for more than a plain transformer.
template <int kTokens, bool kRich>
__global__ __launch_bounds__(kChainThreads, 1) void run_chain(const __grid_constant__ Chain chain) {
  ChainShared& shared = ChainShared::get();
  if (threadIdx.x < kWorkers * kPiecesAhead)
    shared.landed[threadIdx.x / kPiecesAhead][threadIdx.x % kPiecesAhead].init(kHasBulkCopy ? 1 : kWarpSize);
  if (threadIdx.x < kWorkers) shared.consumed[threadIdx.x] = 0;
  if (threadIdx.x == 0)
    shared.steps_described = 0, shared.steps_routed = 0, shared.steps_under_way = 0, shared.steps_streamed = 0,
    shared.steps_finished_here = 0, shared.steps_finished_everywhere = 0;
  if (kTokens > 1 && threadIdx.x == 0) shared.twin_ready.init(1), shared.twin_staged.init(1), shared.twins_parity = 0;
  fence_async_shared();
  kTokens > 1 && chain.twins != 0 ? sync_cluster() : __syncthreads();

  const int warp = warp_index();
  if (warp == kWorkers) return Streamer<kRich, (kTokens > 1)>(chain).run();
  if (warp > kWorkers) return Keeper(chain).run();
  Worker worker(chain, warp);
  follow_previous_kernel();
  for (int index = 0; index < chain.count; ++index) {
    wait_for_count(shared.steps_described, index + 1);
    const ChainStep& step = ChainShared::step(index);
    wait_for_count(shared.steps_finished_everywhere, step.finished_before);
    if (step.kind == ChainStep::Kind::attention) {
      attend_slots<kRich>(step, worker);
    } else if (kRich && step.kind == ChainStep::Kind::rowwise) {
      run_rowwise(step, worker);
    } else if (kRich && step.kind == ChainStep::Kind::delta_net) {
      learn_heads(step, worker);
    } else {
      MatvecWorker<kTokens, kRich>(step, worker).run();
      if (kRich) share_out(step.matvec.experts, worker);
    }
    sync_first<kWorkerThreads>();
    if (threadIdx.x == 0) shared.steps_finished_here = index + 1;
  }
}

}  // namespace skerry::cuda
