#include "backends/cuda/experts/routing.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int kBlockTokens = 4;

__global__ void route_tokens(Route route) {
  follow_previous_kernel();
  const int token = blockIdx.x * kBlockTokens + warp_index();
  if (token >= route.tokens) return;
  __shared__ Chosen choices[kBlockTokens][RouteStep::kMaxUsed];
  route.choose(token, choices[warp_index()], [](const auto&) { return true; });
  const Chosen chosen = choices[warp_index()][lane_index() % route.used];
  route.store(token, chosen, route.share_of(chosen));
}

}  // namespace

void lower(const RouteStep& step, Lowering& lowering) {
  const Route route = Route::of(step, lowering);
  lowering.launch(route_tokens, {dim3(divide_up(route.tokens, kBlockTokens)), kBlockTokens * kWarpSize}, route);
}

}  // namespace skerry::cuda
