// The ring of stages through which one warpgroup feeds the other two. A stage holds the activations for one slice of
// columns, and then that slice of each of the patch's tiles.
#pragma once

#include "backends/cuda/gemm/problem.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace skerry::cuda {

constexpr int kMaxStages = 10;

struct StageBarriers {
  Barrier full[kMaxStages], empty[kMaxStages];
};

class Ring {
 public:
  SKERRY_DEVICE explicit Ring(const Gemm& p) : p_(p) {}

  SKERRY_DEVICE unsigned char* stage() const { return dynamic_shared + index_ * p_.stage_bytes; }
  SKERRY_DEVICE StageBarriers& barriers() const {
    return *reinterpret_cast<StageBarriers*>(dynamic_shared + p_.stages * p_.stage_bytes);
  }
  SKERRY_DEVICE Barrier& full() const { return barriers().full[index_]; }
  SKERRY_DEVICE Barrier& empty() const { return barriers().empty[index_]; }
  SKERRY_DEVICE uint32_t parity() const { return parity_; }

  SKERRY_DEVICE void advance(bool wanted = true) {
    index_ += wanted ? 1 : 0;
    parity_ ^= index_ == p_.stages ? 1 : 0;
    index_ = index_ == p_.stages ? 0 : index_;
  }

  SKERRY_DEVICE void init() const {
    if (threadIdx.x < p_.stages) {
      barriers().full[threadIdx.x].init(kHasBulkCopy ? 1 : kWarpgroupSize);
      barriers().empty[threadIdx.x].init(kGemmWarps);
    }
    fence_async_shared();
    __syncthreads();
  }

 private:
  const Gemm& p_;
  int index_ = 0;
  uint32_t parity_ = 0;
};

// With bulk copies, one lane serves each tile. Without them, eight threads do.
template <int kTokens>
SKERRY_DEVICE void feed_stages(const Gemm& p) {
  constexpr int kThreadsPerTile = kHasBulkCopy ? 1 : kWarpgroupSize / kPatchTiles;
  const int thread = threadIdx.x - kGemmThreads, slot = thread / kThreadsPerTile % kPatchTiles;
  if (kHasBulkCopy && thread >= kWarpSize) return;

  Ring ring(p);
  Jobs jobs(p);
  for (Job job; jobs.next(p, job);) {
    const Patch patch(p, job.patch);
    const PackedMatrix& matrix = p.outputs.parts[patch.part_of(slot)].weights;
    const Geometry geometry = p.geometry[patch.part];
    // Slots past the matrix's end repeat its last tile, and their sums are dropped.
    const unsigned char* tile =
        matrix.data + static_cast<size_t>(min(patch.tile_of(slot), matrix.tiles() - 1)) * matrix.tile_bytes;
    const int tile_bytes = geometry.slice_bytes() + geometry.header_bytes,
              operand_bytes = kTokens * geometry.slice_columns * 2;
    const int span_slices = kSpanColumns / geometry.slice_columns, in_unit = geometry.slices - 1;

#pragma unroll 1
    for (int slice = job.first_span * span_slices; slice < job.end_span * span_slices; ++slice, ring.advance()) {
      const unsigned char* weights =
          tile + (slice >> in_unit) * geometry.unit_bytes() + (slice & in_unit) * geometry.slice_bytes();
      const unsigned char* operand = p.operand.block(patch.token_block) + static_cast<size_t>(slice) * operand_bytes;
      unsigned char* weights_to = ring.stage() + operand_bytes + slot * tile_bytes;
      ring.empty().wait(ring.parity() ^ 1);
      if constexpr (kHasBulkCopy) {
        if (thread == 0) {
          ring.full().arrive_expecting(operand_bytes + kPatchTiles * tile_bytes);
          ring.full().copy_bulk<false>(ring.stage(), operand, operand_bytes);
        }
        __syncwarp();
        if (thread < kPatchTiles) ring.full().copy_bulk<false>(weights_to, weights, tile_bytes);
      } else {
        for (int i = thread * 16; i < operand_bytes; i += kWarpgroupSize * 16)
          copy_16_async(ring.stage() + i, operand + i);
        for (int i = thread % kThreadsPerTile * 16; i < tile_bytes; i += kThreadsPerTile * 16)
          copy_16_async(weights_to + i, weights + i);
        ring.full().arrive_after_copies();
      }
    }
  }
  if constexpr (!kHasBulkCopy) commit_copies(), wait_for_copies<0>();
}

template <int kTokens>
using PatchSums = float4[kWarpTiles][kTokens / 8];

// A warp's two tiles in one stage.
template <class Format, int kTokens>
class StageWeights {
 public:
  SKERRY_DEVICE StageWeights(const Ring& ring, int slice, int warp, const float (&gains)[kWarpTiles])
      : slices_{open(ring, slice, warp * kWarpTiles, gains[0]), open(ring, slice, warp * kWarpTiles + 1, gains[1])} {}

  template <int kSteps>
  SKERRY_DEVICE void unpack(int first_step, uint4 (&fragments)[kSteps][kWarpTiles]) const {
#pragma unroll
    for (int i = 0; i < kSteps * kWarpTiles; ++i)
      fragments[i / kWarpTiles][i % kWarpTiles] = slices_[i % kWarpTiles].fragment(first_step + i / kWarpTiles);
    pin(fragments);
  }

 private:
  using U = Unit<Format>;

  static SKERRY_DEVICE Slice<Format> open(const Ring& ring, int slice, int slot, float gain) {
    const unsigned char* tile =
        ring.stage() + kTokens * U::kSliceSteps * 32 + slot * (U::kSliceBytes + U::kHeaderBytes);
    const int in_unit = slice & (U::kSlices - 1);
    return {tile + in_unit * U::kHeaderBytes, tile + (1 - in_unit) * U::kSliceBytes, in_unit, lane_index(), gain};
  }

  Slice<Format> slices_[kWarpTiles];
};

// Weights are unpacked in registers, for one batch of steps while the tensor cores work on the batch before.
//
// The compiler falls back to one product at a time, and says so with C7512 or C7513, if any is still running at a
// branch or at the end of the loop.
template <class Format, int kTokens>
SKERRY_DEVICE void multiply_stages(const Gemm& p, const Job& job, const Patch& patch, int warp, Ring& ring,
                                   PatchSums<kTokens>& sums) {
  constexpr int kBatch = kHasWarpgroupMma ? 2 : 1, kSteps = Unit<Format>::kSliceSteps,
                kSpanSlices = kSpanColumns / 16 / kSteps;
  const float gains[] = {p.outputs.parts[patch.part_of(0)].weights.gain,
                         p.outputs.parts[patch.part_of(1)].weights.gain};
  int slice = job.first_span * kSpanSlices;
  ring.full().wait(ring.parity());
  StageWeights<Format, kTokens> weights(ring, slice, warp, gains);
  uint4 fragments[2][kBatch][kWarpTiles];
  weights.unpack(0, fragments[0]);
  pin(sums);
  for (bool more = true; more;) {
    const uint32_t operand = shared_address(ring.stage());
    Barrier& empty = ring.empty();
    more = ++slice < job.end_span * kSpanSlices;
#pragma unroll
    for (int step = 0; step < kSteps; step += kBatch) {
      start_products();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) multiply_by_rows(sums, fragments[step / kBatch % 2][i], operand, step + i);
      commit_products();
      wait_for_products<1>();
      if (step + kBatch == kSteps) {
        if constexpr (!kHasWarpgroupMma) {
          fence_async_shared();
          __syncwarp();
          empty.arrive_if(lane_index() == 0);
          if (!more) break;
        }
        // Warpgroup products still hold this stage. After the last, it opens the same one again to avoid a branch.
        ring.advance(more);
        ring.full().wait(ring.parity());
        weights = {ring, slice, warp, gains};
      }
      weights.unpack((step + kBatch) % kSteps, fragments[(step / kBatch + 1) % 2]);
    }
    wait_for_products<0>();
    if constexpr (kHasWarpgroupMma) empty.arrive_if(lane_index() == 0);
  }
  pin(sums);
  ring.advance();
}

}  // namespace skerry::cuda
