// Chooses the shape of the tiled matmul.
#include <algorithm>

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

// Without warpgroup products a block cannot move registers to its multipliers, and the widest spills.
const Variant kVariants[] = {{16, gemm<16>, 1200, 1400},
                             {32, gemm<32>, 1300, 1700},
                             {64, gemm<64>, 1550, 2500},
                             {96, gemm<96>, 1950, 3400},
                             {128, gemm<128>, 2350, 6800}};

int stage_bytes(const MatmulStep& step, int tokens) {
  int bytes = 0;
  for (const MatmulStep::Part& part : step.parts) {
    const Geometry geometry = geometry_of(part.weights.type);
    bytes = std::max(
        bytes, tokens * geometry.slice_columns * 2 + kPatchTiles * (geometry.slice_bytes() + geometry.header_bytes));
  }
  return round_up(bytes, 1024);
}

struct Choice {
  const Variant* variant = nullptr;
  int twins, stages, patches, shared_patches, sharing_blocks;
  int64_t cycles = INT64_MAX;
};

// A rough model is enough: it only has to rank the choices.
Choice choose(const MatmulStep& step, int row_blocks, const Card& card) {
  const int spans = std::max<int>(1, divide_up(step.x.shape[1], kSpanColumns));
  Choice best;
  for (const Variant& variant : kVariants) {
    const int stages =
        std::min<int>(kMaxStages, (card.shared_bytes - sizeof(StageBarriers)) / stage_bytes(step, variant.tokens));
    if (stages < 2 && best.variant != nullptr) break;
    const int token_blocks = divide_up(step.x.shape[0], variant.tokens);
    const int twins = card.code_version == 90 && token_blocks % 2 == 0 ? 1 : 0, blocks = card.multiprocessors >> twins;
    const int patches = row_blocks * (token_blocks >> twins), left = patches % blocks;
    const int span_cycles = card.code_version == 90 ? variant.warpgroup_cycles : variant.warp_cycles;
    const int64_t move_patch_cycles = 30 * variant.tokens, round_trip_cycles = 1200;
    const auto consider = [&](int sharing) {
      const int64_t finishes = divide_up(patches, blocks);
      int64_t cycles = int64_t{patches / blocks} * spans * span_cycles + finishes * move_patch_cycles;
      if (left > 0) cycles += divide_up(left * spans, sharing) * int64_t{span_cycles};
      if (sharing > left) {
        const int pieces = sharing % left == 0 ? 1 : 2, sharers = divide_up(sharing, left);
        const int trips = gathers_by_group(variant.tokens, sharers)
                              ? divide_up(variant.tokens / 8, sharers) * divide_up(sharers, kGatheredAtOnce)
                              : sharers;
        cycles += pieces * (2 * move_patch_cycles + round_trip_cycles * (2 + trips));
      }
      if (cycles < best.cycles) best = {&variant, twins, stages, patches, left, sharing, cycles};
    };
    const int most = std::min(blocks, left * spans);
    for (int sharing = left; sharing < most; sharing += left) consider(sharing);
    consider(most);
  }
  return best;
}

bool can_pair_rows(const MatmulStep& step) {
  return step.residual.offset % 8 == 0 &&
         std::all_of(step.parts.begin(), step.parts.end(),
                     [](const MatmulStep::Part& part) { return part.weights.shape[0] % 2 == 0; });
}

}  // namespace

void lower(const MatmulStep& step, Lowering& lowering) {
  Gemm p{.outputs = matmul_outputs(step, lowering), .paired = can_pair_rows(step), .counters = lowering.counters()};
  int row_blocks = 0;
  for (int part = 0; part < (step.gate ? 1 : p.outputs.count); ++part) {
    p.geometry[part] = geometry_of(step.parts[part].weights.type);
    row_blocks += p.row_blocks[part] =
        divide_up(p.outputs.parts[part].weights.tiles(), step.gate ? kGemmWarps : kPatchTiles);
  }

  const Choice choice = choose(step, row_blocks, lowering.card());
  const int block_tokens = choice.variant->tokens;
  p.operand = lower_operand(step, block_tokens, lowering);
  p.tokens = step.x.shape[0];
  p.twins = choice.twins;
  p.token_blocks = divide_up(p.tokens, block_tokens) >> p.twins;
  p.patches = choice.patches;
  p.shared_patches = choice.shared_patches;
  p.sharing_blocks = choice.sharing_blocks;
  p.stages = choice.stages;
  p.stage_bytes = stage_bytes(step, block_tokens);
  const size_t slots = (p.sharing_blocks + p.shared_patches) << p.twins;
  p.partials = lowering.workspace<float4>(slots * kPatchTiles * kTileRows * block_tokens / 4);

  const int blocks =
      std::max(p.sharing_blocks, std::min(p.patches - p.shared_patches, lowering.card().multiprocessors >> p.twins));
  const int shared_bytes = p.stages * p.stage_bytes + sizeof(StageBarriers);
  lowering.launch(choice.variant->kernel,
                  {dim3(blocks << p.twins), kGemmThreads + kWarpgroupSize, shared_bytes, false, 1 << p.twins}, p);
}

}  // namespace skerry::cuda
