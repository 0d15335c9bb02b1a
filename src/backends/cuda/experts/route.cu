#include "backends/cuda/experts/grouping.h"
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
  route.route(token, choices[warp_index()]);
}

}  // namespace

void lower(const RouteStep& step, Lowering& lowering) {
  if (grouping_routes(&step, std::get_if<ExpertsStep>(lowering.step_after()))) return;
  const Route route = Route::of(step, lowering);
  lowering.launch(route_tokens, {dim3(divide_up(route.tokens, kBlockTokens)), kBlockTokens * kWarpSize}, route);
}

}  // namespace skerry::cuda
