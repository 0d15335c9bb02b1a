#include <cub/block/block_scan.cuh>

#include "backends/cuda/chain/overlap.h"
#include "backends/cuda/experts/grouping.h"
#include "backends/cuda/experts/routing.cuh"
#include "backends/cuda/kernels/vectors.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int kGroupingThreads = 1024, kGroupingWarps = kGroupingThreads / kWarpSize, kMixingThreads = 128;

struct GroupPairs {
  Grouping grouping;
  const int32_t* choices;
  int32_t pairs, experts, block_tokens;
  Route route;  // of no tokens if the choices are made already
};

// One block. The order of an expert's pairs varies from run to run, but no result depends on its slot.
__global__ __launch_bounds__(kGroupingThreads) void group_pairs(GroupPairs p) {
  constexpr int kEach = kMaxExperts / kGroupingThreads;
  using Scan = cub::BlockScan<int32_t, kGroupingThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int32_t counts[kMaxExperts];
  __shared__ Chosen chosen[kGroupingWarps][RouteStep::kMaxUsed];
  const Grouping& g = p.grouping;
  for (int i = threadIdx.x; i < kMaxExperts; i += kGroupingThreads) counts[i] = 0;
  follow_previous_kernel();
  if (const int token = warp_index(); token < p.route.tokens) p.route.route(token, chosen[token]);
  __syncthreads();
#pragma unroll 8
  for (int pair = threadIdx.x; pair < p.pairs; pair += kGroupingThreads) {
    const uint32_t expert = p.choices[pair];
    if (expert < p.experts) atomicAdd(counts + expert, 1);
  }
  for (int i = threadIdx.x; i < g.blocks * p.block_tokens / 4; i += kGroupingThreads)
    reinterpret_cast<int4*>(g.slot_pairs)[i] = {-1, -1, -1, -1};
  __syncthreads();

  int32_t blocks[kEach], firsts[kEach], total = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) blocks[i] = divide_up(counts[threadIdx.x * kEach + i], p.block_tokens);
  Scan(scan).ExclusiveSum(blocks, firsts, total);
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    counts[threadIdx.x * kEach + i] = firsts[i] * p.block_tokens;
    for (int block = 0; block < blocks[i]; ++block) g.block_experts[firsts[i] + block] = threadIdx.x * kEach + i;
  }
  if (threadIdx.x == 0) *g.used_blocks = total;
  __syncthreads();

#pragma unroll 4
  for (int pair = threadIdx.x; pair < p.pairs; pair += kGroupingThreads) {
    const uint32_t expert = p.choices[pair];
    const int slot = g.pair_slots[pair] = expert < p.experts ? atomicAdd(counts + expert, 1) : -1;
    if (slot >= 0) g.slot_pairs[slot] = pair;
  }
}

struct Mix {
  const float *results, *shares, *residual;
  float* out;
  int32_t used, length;  // of a row, in the kernel's values
};

template <class Value>
__global__ void mix_results(Mix p) {
  follow_previous_kernel();
  const size_t token = blockIdx.x, at = blockIdx.y * kMixingThreads + threadIdx.x;
  if (at >= p.length) return;
  const auto* results = reinterpret_cast<const Value*>(p.results) + token * p.used * p.length + at;
  const Value residual =
      p.residual == nullptr ? Value{} : reinterpret_cast<const Value*>(p.residual)[token * p.length + at];
  Value sum{};
#pragma unroll 4
  for (size_t i = 0; i < p.used; ++i) sum = sum + __ldcs(results + i * p.length) * p.shares[token * p.used + i];
  reinterpret_cast<Value*>(p.out)[token * p.length + at] = sum + residual;
}

}  // namespace

Grouping claim_grouping(const ExpertsStep& step, int block_tokens, Lowering& lowering) {
  const int64_t pairs = step.choices.shape.elements(), experts = step.parts[0].weights.shape[0];
  const int blocks = std::max<int>(1, (pairs + std::min(pairs, experts) * (block_tokens - 1)) / block_tokens);
  return {lowering.workspace<int32_t>(pairs), lowering.workspace<int32_t>(blocks * block_tokens),
          lowering.workspace<int32_t>(blocks), lowering.workspace<int32_t>(1), blocks};
}

bool grouping_routes(const RouteStep* route, const ExpertsStep* experts) {
  return route != nullptr && experts != nullptr && same_memory(route->choices, experts->choices) &&
         route->logits.shape[0] <= kGroupingWarps;
}

void lower_grouping(const ExpertsStep& step, const Grouping& grouping, int block_tokens, Lowering& lowering) {
  const auto* route = std::get_if<RouteStep>(lowering.lone_step_before());
  lowering.launch(
      group_pairs, {1, kGroupingThreads},
      GroupPairs{grouping, lowering.address<int32_t>(step.choices), static_cast<int32_t>(step.choices.shape.elements()),
                 static_cast<int32_t>(step.parts[0].weights.shape[0]), block_tokens,
                 grouping_routes(route, &step) ? Route::of(*route, lowering) : Route{}});
}

void lower_mixing(const ExpertsStep& step, const float* results, Lowering& lowering) {
  const auto rows = static_cast<int32_t>(step.out.shape[1]);
  const bool vectors = rows % 4 == 0 && step.residual.offset % sizeof(float4) == 0;
  const Mix mix{results,
                lowering.address<float>(step.shares),
                lowering.address<float>(step.residual),
                lowering.address<float>(step.out),
                static_cast<int32_t>(step.choices.shape[1]),
                vectors ? rows / 4 : rows};
  lowering.launch(vectors ? mix_results<float4> : mix_results<float>,
                  {dim3(step.out.shape[0], divide_up(mix.length, kMixingThreads)), kMixingThreads}, mix);
}

}  // namespace skerry::cuda
