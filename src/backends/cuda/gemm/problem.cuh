// How a matmul over many tokens is cut up and dealt to a persistent grid.
//
// A patch is 16 weight tiles by one block of tokens. Whole waves of patches go to one block each. The patches left
// over, which would leave most of the card idle, are shared: their spans are dealt evenly to `sharing_blocks`, which
// write partial sums and then each finish a part of the patch.
//
// On Hopper, blocks may come as twins that take the same tiles for adjacent blocks of tokens, and so read the weights
// once for both. What is said of a block then holds for the two.
//
// With experts, the blocks of tokens are a Grouping's. Each has its own weights, and no patch is shared.
#pragma once

#include "backends/cuda/gemm/operand.cuh"
#include "backends/cuda/kernels/grids.cuh"

namespace skerry::cuda {

constexpr int kGemmWarps = 8, kWarpTiles = 2, kPatchTiles = kGemmWarps * kWarpTiles;
constexpr int kGemmThreads = kGemmWarps * kWarpSize;

struct Gemm {
  GemmOperand operand;
  MatmulOutputs outputs;
  Grouping grouping;
  Grids grids;
  Geometry geometry[MatmulStep::kMaxParts];
  int32_t row_blocks[MatmulStep::kMaxParts];  // patches in each part's height
  int32_t twins;                              // 1 if there are, else 0
  int32_t teams;                              // in a block, that make the operand; 0 if a kernel of its own does
  int32_t token_blocks;
  int32_t patches, shared_patches, sharing_blocks;
  int32_t stages, stage_bytes;
  uint32_t stage_cycles;          // between the first stages of weights
  bool read_once, large_outputs;  // then the weights, or the outputs, should be the first to leave L2
  bool late_grouping;             // the previous kernel may be making it
  bool paired;                    // outputs and residuals can be moved two rows at a time
  float4 *partials, *tray;
  uint32_t* counters;  // one for each shared patch

  SKERRY_DEVICE uint32_t* operand_counter() const { return counters + Context::kCounters - 1; }

  SKERRY_DEVICE bool grouped() const { return grouping.blocks != 0; }
  SKERRY_DEVICE int expert_of(int token_block) const { return grouped() ? grouping.block_experts[token_block] : 0; }

  SKERRY_DEVICE int block() const { return blockIdx.x >> twins; }
  SKERRY_DEVICE int blocks() const { return gridDim.x >> twins; }
  // Where the calling twin's own item is, among two for each.
  SKERRY_DEVICE int own(int index) const { return index << twins | (blockIdx.x & twins); }

  SKERRY_DEVICE int first_shared_span(int block) const {
    return static_cast<uint32_t>(shared_patches * operand.spans) * block / sharing_blocks;
  }

  SKERRY_DEVICE int block_of_shared_span(int span) const {
    return (static_cast<uint32_t>(span + 1) * sharing_blocks - 1) / (shared_patches * operand.spans);
  }
};

struct Patch {
  int part, row_block, token_block;
  bool gated;

  // Patches that run at once should share what is larger: the weights, or else the experts' many copies of tokens.
  SKERRY_DEVICE Patch(const Gemm& p, int index) : part(0), gated(p.outputs.gate != Gate::none) {
    const int inner = p.grouped() ? p.row_blocks[0] : p.token_blocks, outer = index / inner,
              rest = index - outer * inner;
    row_block = p.grouped() ? rest : outer;
    token_block = p.grouped() ? outer : p.own(rest);
    while (row_block >= p.row_blocks[part]) row_block -= p.row_blocks[part++];
  }

  // Warp w has slots 2w and 2w + 1. With a gate, those are the same tile of the two matrices.
  SKERRY_DEVICE int part_of(int slot) const { return gated ? slot % 2 : part; }
  SKERRY_DEVICE int tile_of(int slot) const {
    return gated ? row_block * kGemmWarps + slot / 2 : row_block * kPatchTiles + slot;
  }
};

struct Job {
  int patch, first_span, end_span;
};

// A block's jobs in order: at most two pieces of shared patches, and then its whole ones.
class Jobs {
 public:
  SKERRY_DEVICE explicit Jobs(const Gemm& p)
      : whole_(p.shared_patches + p.block()),
        patches_(p.grouped() ? *p.grouping.used_blocks * p.row_blocks[0] : p.patches) {
    restart_shared(p);
  }

  SKERRY_DEVICE void restart_shared(const Gemm& p) {
    if (p.block() < p.sharing_blocks) span_ = p.first_shared_span(p.block()), end_ = p.first_shared_span(p.block() + 1);
  }

  SKERRY_DEVICE bool next_shared(const Gemm& p, Job& job) {
    if (span_ == end_) return false;
    const int spans = p.operand.spans, patch = span_ / spans;
    job = {patch, span_ - patch * spans, min(end_ - patch * spans, spans)};
    span_ = patch * spans + job.end_span;
    return true;
  }

  SKERRY_DEVICE bool next(const Gemm& p, Job& job) {
    if (next_shared(p, job)) return true;
    job = {whole_, 0, p.operand.spans};
    whole_ += p.blocks();
    return job.patch < patches_;
  }

 private:
  int span_ = 0, end_ = 0, whole_, patches_;
};

}  // namespace skerry::cuda
