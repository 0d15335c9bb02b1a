// Chooses the shape of the tiled matmul.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/chain/overlap.h"
#include "backends/cuda/gemm/kernel.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

struct Variant {
  int tokens;
  void (*kernel)(Gemm);
  // For one span of a patch, roughly, on an H100. Unpacking bounds the narrow ones, and the tensor cores the wide.
  int warpgroup_cycles, warp_cycles;
};

const Variant kVariants[] = {{16, gemm<16>, 1200, 1400}, {32, gemm<32>, 1300, 1700}, {48, gemm<48>, 1420, 2050},
                             {64, gemm<64>, 1550, 2400}, {80, gemm<80>, 1750, 2750}, {96, gemm<96>, 1950, 0},
                             {128, gemm<128>, 2350, 0}};

// The parts that have patches of their own: all of them, or the first of a gate's.
Gemm gemm_of(const MatmulOutputs& outputs, const Operand& residual) {
  Gemm p{.outputs = outputs, .grids = Grids::of(outputs), .paired = residual.offset % 8 == 0};
  const bool gated = outputs.gate != Gate::none;
  for (int part = 0; part < (gated ? 1 : outputs.count); ++part) {
    const PackedMatrix& matrix = outputs.parts[part].weights;
    p.geometry[part] = geometry_of(matrix.type);
    p.row_blocks[part] = divide_up(matrix.tiles(), gated ? kGemmWarps : kPatchTiles);
    p.paired &= matrix.rows % 2 == 0;
  }
  return p;
}

int weight_bytes(const Geometry& geometry) { return kPatchTiles * (geometry.slice_bytes() + geometry.header_bytes); }

int stage_bytes(const Gemm& p, int tokens) {
  int bytes = 0;
  for (const Geometry& geometry : p.geometry)
    bytes = std::max(bytes, tokens * geometry.slice_columns * 2 + weight_bytes(geometry));
  return round_up<int>(bytes + tokens * sizeof(TokenTerms<1>), kAtomBytes);
}

int stages_of(const Gemm& p, const Variant& variant, const Card& card) {
  return std::min<int>(kMaxStages,
                       (card.shared_bytes - sizeof(StageBarriers) - p.grids.bytes) / stage_bytes(p, variant.tokens));
}

// The narrowest serves even with one stage.
bool can_run(const Gemm& p, const Variant& variant, const Card& card) {
  return &variant == kVariants ||
         (has_width(variant.tokens, card.code_version == 90) && stages_of(p, variant, card) >= 2);
}

int span_cycles_of(const Variant& variant, const Card& card) {
  return card.code_version == 90 ? variant.warpgroup_cycles : variant.warp_cycles;
}

struct Choice {
  const Variant* variant = nullptr;
  int twins, patches, shared_patches, sharing_blocks;
  int64_t cycles = INT64_MAX;
};

// A rough model is enough: it only has to rank the choices.
Choice choose(const Gemm& p, const MatmulInput& input, const Card& card) {
  const int spans = std::max(1, divide_up(input.columns, kSpanColumns));
  const int row_blocks = p.row_blocks[0] + p.row_blocks[1] + p.row_blocks[2];
  Choice best;
  for (const Variant& variant : kVariants) {
    if (!can_run(p, variant, card)) continue;
    const int token_blocks = divide_up(input.tokens, variant.tokens);
    const int twins = card.code_version == 90 && token_blocks % 2 == 0 ? 1 : 0, blocks = card.multiprocessors >> twins;
    const int patches = row_blocks * (token_blocks >> twins), left = patches % blocks;
    const int span_cycles = span_cycles_of(variant, card);
    const int64_t move_patch_cycles = 30 * variant.tokens, round_trip_cycles = 1200;
    const auto consider = [&](int sharing) {
      const int64_t finishes = divide_up(patches, blocks);
      int64_t cycles = int64_t{patches / blocks} * spans * span_cycles + finishes * move_patch_cycles;
      if (left > 0) cycles += divide_up(left * spans, sharing) * int64_t{span_cycles};
      if (sharing > left) {
        const int pieces = sharing % left == 0 ? 1 : 2, sharers = divide_up(sharing, left);
        const int trips = gathers_by_group(variant.tokens, sharers)
                              ? divide_up(variant.tokens / 8, sharers) *
                                    divide_up(sharers, gathered_at_once(variant.tokens, card.code_version == 90))
                              : 2 + sharers;
        cycles += pieces * (2 * move_patch_cycles + round_trip_cycles * trips);
      }
      if (cycles < best.cycles) best = {&variant, twins, patches, left, sharing, cycles};
    };
    const int most = std::min(blocks, left * spans);
    for (int sharing = left; sharing < most; sharing += left) consider(sharing);
    consider(most);
  }
  return best;
}

// Routing is uneven: an expert's count of pairs is taken to fall off exponentially about their mean.
const Variant& choose_for_experts(const Gemm& p, double mean_pairs, const Card& card) {
  const auto cycles = [&](const Variant& variant) {
    return span_cycles_of(variant, card) / -std::expm1(-variant.tokens / mean_pairs);
  };
  const Variant* best = kVariants;
  for (const Variant& variant : kVariants) {
    if (can_run(p, variant, card) && cycles(variant) < cycles(*best)) best = &variant;
  }
  return *best;
}

// The fewest with which the card's blocks make all of the operand at once, or 0.
int teams_for(const GemmOperand& operand, const Card& card) {
  const int teams = std::bit_ceil<unsigned>(divide_up(operand.input.tokens, card.multiprocessors));
  const bool holds_rows = teams == 1 || operand.spans * Strip::kInASpan * teams <= kGemmThreads;
  return operand.input.aligned && teams <= kGemmWarps && holds_rows ? teams : 0;
}

void launch(Gemm p, const Variant& variant, Lowering& lowering) {
  const Card& card = lowering.card();
  p.stages = stages_of(p, variant, card);
  p.stage_bytes = stage_bytes(p, variant.tokens);
  p.teams = teams_for(p.operand, card);
  p.counters = lowering.counters();
  p.grids.upload(p.outputs, lowering);
  if (p.teams == 0) lower_operand(p.operand, lowering);
  const int multiplying = std::min(p.patches - p.shared_patches, card.multiprocessors >> p.twins);
  const int making = p.teams == 0 ? 0 : divide_up(p.operand.input.tokens, p.teams << p.twins);
  const int blocks = std::max({p.sharing_blocks, multiplying, making});
  if (p.teams != 0) p.stage_cycles = weight_bytes(p.geometry[0]) * blocks / card.bytes_per_cycle;
  const int shared_bytes = p.stages * p.stage_bytes + sizeof(StageBarriers) + p.grids.bytes;
  lowering.launch(variant.kernel,
                  {dim3(blocks << p.twins), kGemmThreads + kWarpgroupSize, shared_bytes, false, 1 << p.twins}, p);
}

const Variant& variant_of(const ExpertsStep& step, const Lowering& lowering) {
  const double mean_pairs = static_cast<double>(step.choices.shape.elements()) / step.parts[0].weights.shape[0];
  return choose_for_experts(gemm_of(matmul_outputs(step, lowering), {}), mean_pairs, lowering.card());
}

// Then its grouping is still at the start of the workspace.
bool follows_same_grouping(const ExpertsStep& step, const Lowering& lowering) {
  const auto* before = std::get_if<ExpertsStep>(lowering.lone_step_before());
  return before != nullptr && same_memory(before->choices, step.choices) &&
         before->parts[0].weights.shape[0] == step.parts[0].weights.shape[0] &&
         &variant_of(*before, lowering) == &variant_of(step, lowering);
}

}  // namespace

void lower(const MatmulStep& step, Lowering& lowering) {
  const MatmulInput input = matmul_input(step.x, step.norm, lowering);
  Gemm p = gemm_of(matmul_outputs(step, lowering), step.residual);
  const Choice choice = choose(p, input, lowering.card());
  const int block_tokens = choice.variant->tokens;
  p.operand = gemm_operand(input, block_tokens, divide_up(input.tokens, block_tokens), lowering);
  p.twins = choice.twins;
  p.token_blocks = divide_up(input.tokens, block_tokens) >> p.twins;
  p.read_once = p.token_blocks == 1;
  p.large_outputs = int64_t{input.tokens} * p.outputs.parts[0].weights.rows * int64_t{sizeof(float)} >
                    lowering.card().cache_bytes / 2;
  p.patches = choice.patches;
  p.shared_patches = choice.shared_patches;
  p.sharing_blocks = choice.sharing_blocks;
  const size_t slots = (p.sharing_blocks + p.shared_patches) << p.twins;
  p.partials = lowering.workspace<float4>(slots * kPatchTiles * kTileRows * block_tokens / 4);
  p.tray = reinterpret_cast<float4*>(lowering.tray());
  launch(p, *choice.variant, lowering);
}

void lower(const ExpertsStep& step, Lowering& lowering) {
  const MatmulInput input = matmul_input(step.x, step.norm, lowering);
  const Shape& weights = step.parts[0].weights.shape;
  const int64_t pairs = step.choices.shape.elements();
  Gemm p = gemm_of(matmul_outputs(step, lowering), {});
  const Variant& variant = variant_of(step, lowering);
  p.grouping = claim_grouping(step, variant.tokens, lowering);
  p.late_grouping = !follows_same_grouping(step, lowering);
  if (p.late_grouping) lower_grouping(step, p.grouping, variant.tokens, lowering);
  float*& results = p.outputs.parts[0].out;
  if (step.shares) results = lowering.workspace<float>(pairs * weights[1]);
  p.operand = gemm_operand(input, variant.tokens, p.grouping.blocks, lowering);
  p.operand.pair_slots = p.grouping.pair_slots;
  p.operand.copies = pairs / input.tokens;
  p.operand.results = results;
  p.operand.result_rows = weights[1];
  p.read_once = pairs <= weights[0] * variant.tokens / 2;
  p.token_blocks = p.grouping.blocks;
  p.patches = p.token_blocks * p.row_blocks[0];
  launch(p, variant, lowering);
  if (step.shares) lower_mixing(step, results, lowering);
}

}  // namespace skerry::cuda
