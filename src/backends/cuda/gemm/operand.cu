#include "backends/cuda/gemm/operand.h"
#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int kSpanSteps = kSpanColumns / 16, kMaxThreads = 1024;

struct MakeOperand {
  MatmulInput input;
  GemmOperand operand;
};

// The 16 columns of one tensor-core step: four from each lane's run.
struct StepValues {
  float4 runs[4];
  float squares = 0;

  SKERRY_DEVICE StepValues(const MatmulInput& input, const float* row, int step) {
    const int column = step / kSpanSteps * kSpanColumns + step % kSpanSteps * 4;
#pragma unroll
    for (int t = 0; t < 4; ++t) runs[t] = input.load(row, column + 32 * t);
    if (input.norm_weight == nullptr) return;
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      squares += sum_of_squares(runs[t]);
      runs[t] = runs[t] * input.load(input.norm_weight, column + 32 * t);
    }
  }

  SKERRY_DEVICE float largest() const {
    return largest_magnitude({largest_magnitude(runs[0]), largest_magnitude(runs[1]), largest_magnitude(runs[2]),
                              largest_magnitude(runs[3])});
  }

  SKERRY_DEVICE void store(const GemmOperand& operand, int token, int step, float up) const {
    const auto low = [&](int t) { return pack_halves(runs[t].x * up, runs[t].y * up); };
    const auto high = [&](int t) { return pack_halves(runs[t].z * up, runs[t].w * up); };
    unsigned char* span = operand.block(token / operand.block_tokens) + step / kSpanSteps * operand.span_bytes();
    const int row = token % operand.block_tokens, chunk = step % kSpanSteps * 2;
    *reinterpret_cast<uint4*>(span + Atoms::by_columns(operand.block_tokens).offset(row, chunk)) = {low(0), low(1),
                                                                                                    low(2), low(3)};
    *reinterpret_cast<uint4*>(span + Atoms::by_columns(operand.block_tokens).offset(row, chunk + 1)) = {
        high(0), high(1), high(2), high(3)};
  }
};

// A block for each token. A thread keeps its first step in registers, and reads any further ones twice.
__global__ __launch_bounds__(kMaxThreads) void make_operand(MakeOperand p) {
  follow_previous_kernel();
  const int token = blockIdx.x, steps = p.operand.spans * kSpanSteps;
  const float* row = p.input.x + static_cast<size_t>(token) * p.input.columns;
  const StepValues first(p.input, row, threadIdx.x);
  float largest = first.largest(), squares = first.squares;
  for (int step = threadIdx.x + blockDim.x; step < steps; step += blockDim.x) {
    const StepValues more(p.input, row, step);
    largest = fmaxf(largest, more.largest());
    squares += more.squares;
  }
  const HalfRange range(block_reduce(largest, 0.0f, Max{}));
  if (threadIdx.x < steps) first.store(p.operand, token, threadIdx.x, range.up);
  for (int step = threadIdx.x + blockDim.x; step < steps; step += blockDim.x) {
    StepValues(p.input, row, step).store(p.operand, token, step, range.up);
  }
  if (p.input.norm_weight != nullptr) squares = block_reduce(squares, 0.0f, Sum{});
  if (threadIdx.x == 0) p.operand.token_factors[token] = range.down * p.input.norm_factor(squares);
}

}  // namespace

GemmOperand lower_operand(const MatmulStep& step, int block_tokens, Lowering& lowering) {
  const MatmulInput input = matmul_input(step, lowering);
  const int blocks = divide_up(input.tokens, block_tokens);
  GemmOperand operand{.block_tokens = block_tokens, .spans = std::max(1, divide_up(input.columns, kSpanColumns))};
  operand.halves = lowering.workspace<unsigned char>(operand.span_bytes() * operand.spans * blocks);
  operand.token_factors = lowering.workspace<float>(blocks * block_tokens);
  const dim3 threads(std::min(round_up(operand.spans * kSpanSteps, kWarpSize), kMaxThreads));
  lowering.launch(make_operand, {dim3(input.tokens), threads}, MakeOperand{input, operand});
  return operand;
}

}  // namespace skerry::cuda
