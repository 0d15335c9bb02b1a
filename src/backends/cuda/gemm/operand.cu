#include "backends/cuda/gemm/operand.h"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int kSpanChunks = kSpanColumns / 8, kHeld = 4, kMaxThreads = 512;

struct MakeOperand {
  MatmulInput input;
  GemmOperand operand;
  const int32_t* pair_slots;  // or null
  int32_t copies;
};

// The eight columns that make one 16-byte chunk: a pair from each lane's run.
struct Chunk {
  float4 low, high;

  static SKERRY_DEVICE Chunk load(const MatmulInput& input, const float* row, uint32_t index) {
    const int column = index / kSpanChunks * kSpanColumns + index % kSpanChunks * 2;
    const auto pair = [&](int run) -> float2 {
      const int at = column + 32 * run;
      if (input.aligned) return at < input.columns ? *reinterpret_cast<const float2*>(row + at) : float2{};
      return {at < input.columns ? row[at] : 0.0f, at + 1 < input.columns ? row[at + 1] : 0.0f};
    };
    const float2 pairs[] = {pair(0), pair(1), pair(2), pair(3)};
    return {{pairs[0].x, pairs[0].y, pairs[1].x, pairs[1].y}, {pairs[2].x, pairs[2].y, pairs[3].x, pairs[3].y}};
  }
};

// A block for each token. Its threads hold 16,384 columns at once, and read a longer row twice.
template <bool kAligned>
__global__ __launch_bounds__(kMaxThreads, 2) void make_operand(MakeOperand p) {
  p.input.aligned = kAligned;
  if (const int at = threadIdx.x * 32; p.input.norm_weight != nullptr && blockIdx.x == 0 && at < p.input.columns)
    prefetch_to_l2(p.input.norm_weight + at);
  follow_previous_kernel();
  const GemmOperand& operand = p.operand;
  const uint32_t token = blockIdx.x, chunks = operand.spans * kSpanChunks, stride = kHeld * blockDim.x;
  const float* row = p.input.x + static_cast<size_t>(token) * p.input.columns;
  Chunk held[kHeld];
  float largest = 0, squares = 0, unwanted = 0;
  const auto load = [&](uint32_t first, float& sum) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i] = Chunk::load(p.input, row, first + i * blockDim.x + threadIdx.x);
#pragma unroll
    for (int i = 0; i < kHeld && p.input.norm_weight != nullptr; ++i) {
      const Chunk weights = Chunk::load(p.input, p.input.norm_weight, first + i * blockDim.x + threadIdx.x);
      sum += sum_of_squares(held[i].low) + sum_of_squares(held[i].high);
      held[i] = {held[i].low * weights.low, held[i].high * weights.high};
    }
  };
  for (uint32_t first = 0; first == 0 || first < chunks; first += stride) {
    load(first, squares);
#pragma unroll
    for (const Chunk& chunk : held)
      largest = fmaxf(largest, fmaxf(largest_magnitude(chunk.low), largest_magnitude(chunk.high)));
  }

  const HalfRange range(block_reduce(largest, 0.0f, Max{}));
  const auto slot_of = [&](int copy) -> int {
    return p.pair_slots == nullptr ? token : p.pair_slots[token * p.copies + copy];
  };
  for (uint32_t first = 0; first < chunks; first += stride) {
    if (chunks > stride) load(first, unwanted);
    uint4 packed[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) packed[i] = range.pack(held[i].low, held[i].high);
#pragma unroll 1
    for (int copy = 0; copy < p.copies; ++copy) {
      const int slot = slot_of(copy);
      if (slot < 0) continue;
      unsigned char* block = operand.block(slot / operand.block_tokens);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const uint32_t chunk = first + i * blockDim.x + threadIdx.x;
        const int offset = Atoms::by_columns(operand.block_tokens).offset(slot % operand.block_tokens, chunk);
        if (chunk < chunks) *reinterpret_cast<uint4*>(block + offset) = packed[i];
      }
    }
  }
  if (p.input.norm_weight != nullptr) squares = block_reduce(squares, 0.0f, Sum{});
  for (int copy = threadIdx.x; copy < p.copies; copy += blockDim.x) {
    if (const int slot = slot_of(copy); slot >= 0)
      operand.token_factors[slot] = range.down * p.input.norm_factor(squares);
  }
}

}  // namespace

GemmOperand lower_operand(const MatmulInput& input, int block_tokens, Lowering& lowering, const Grouping& grouping,
                          int copies) {
  const int blocks = std::max(grouping.blocks, divide_up(input.tokens, block_tokens));
  GemmOperand operand{.block_tokens = block_tokens, .spans = std::max(1, divide_up(input.columns, kSpanColumns))};
  operand.halves = lowering.workspace<unsigned char>(operand.span_bytes() * operand.spans * blocks);
  operand.token_factors = lowering.workspace<float>(blocks * block_tokens);
  const dim3 threads(std::min(round_up(divide_up(operand.spans * kSpanChunks, kHeld), kWarpSize), kMaxThreads));
  lowering.launch(input.aligned ? make_operand<true> : make_operand<false>, {dim3(input.tokens), threads},
                  MakeOperand{input, operand, grouping.pair_slots, copies});
  return operand;
}

}  // namespace skerry::cuda
