#include "backends/cuda/gemm/operand.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int kHeld = 2, kMaxThreads = 512;

// A block for each token.
template <bool kAligned>
__global__ __launch_bounds__(kMaxThreads, 2) void make_operand(const __grid_constant__ GemmOperand operand) {
  __shared__ float2 of_warps[kMaxThreads / kWarpSize];
  prefetch_norm_weight(operand.input);
  follow_previous_kernel();
  make_operand_row<kHeld, kAligned>(operand, blockIdx.x, {threadIdx.x, blockDim.x, 0, of_warps});
}

}  // namespace

GemmOperand gemm_operand(const MatmulInput& input, int block_tokens, int blocks, Lowering& lowering) {
  GemmOperand operand{.input = input,
                      .block_tokens = block_tokens,
                      .spans = std::max(1, divide_up(input.columns, kSpanColumns)),
                      .copies = 1};
  operand.halves = lowering.workspace<unsigned char>(operand.span_bytes() * operand.spans * blocks);
  operand.token_factors = lowering.workspace<float>(blocks * block_tokens);
  return operand;
}

void lower_operand(const GemmOperand& operand, Lowering& lowering) {
  const dim3 threads(std::min(round_up(divide_up(operand.spans * Strip::kInASpan, kHeld), kWarpSize), kMaxThreads));
  lowering.launch(operand.input.aligned ? make_operand<true> : make_operand<false>,
                  {dim3(operand.input.tokens), threads}, operand);
}

}  // namespace skerry::cuda
