// The ring of stages through which one warpgroup feeds the other two. A stage holds the activations for one slice of
// columns, and then that slice of each of the patch's tiles.
#pragma once

#include "backends/cuda/gemm/problem.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/unpack.cuh"
#include "base/math.h"

namespace skerry::cuda {

constexpr int kMaxStages = 10, kFeederWarps = 4;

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
      barriers().full[threadIdx.x].init(kHasBulkCopy ? kFeederWarps : kWarpgroupSize);
      barriers().empty[threadIdx.x].init(kGemmWarps << p_.twins);
    }
    fence_async_shared();
    p_.twins != 0 ? sync_cluster() : __syncthreads();
  }

 private:
  const Gemm& p_;
  int index_ = 0;
  uint32_t parity_ = 0;
};

// The last feeder brings the activations. The others bring weights, and so wait for the previous kernel only to learn
// of experts.
template <int kTokens>
SKERRY_DEVICE void feed_stages(const Gemm& p, int feeder) {
  constexpr int kWeightFeeders = kFeederWarps - 1, kMostTiles = divide_up(kPatchTiles, kWeightFeeders);
  const bool brings_operand = feeder == kWeightFeeders;
  const uint64_t policy = l2_policy(!brings_operand && p.token_blocks == 1);
  if (brings_operand || p.grouped()) follow_previous_kernel();

  Ring ring(p);
  Jobs jobs(p);
  for (Job job; jobs.next(p, job);) {
    const Patch patch(p, job.patch);
    const Geometry geometry = p.geometry[patch.part];
    const int tile_bytes = geometry.slice_bytes() + geometry.header_bytes,
              operand_bytes = kTokens * geometry.slice_columns * 2;
    const int span_slices = geometry.slice_columns == kSpanColumns ? 1 : 2, in_unit = geometry.slices - 1;
    const int first_slot = feeder * kPatchTiles / kWeightFeeders,
              slots = (feeder + 1) * kPatchTiles / kWeightFeeders - first_slot;
    const int expert = p.expert_of(patch.token_block);
    const unsigned char* tiles[kMostTiles];
#pragma unroll
    for (int i = 0; i < kMostTiles; ++i) {
      // Slots past the matrix's end repeat its last tile, and their sums are dropped.
      const PackedMatrix& matrix = p.outputs.parts[patch.part_of(first_slot + i)].weights;
      tiles[i] = matrix.tile(min(patch.tile_of(first_slot + i), matrix.tiles() - 1), expert);
    }

#pragma unroll 1
    for (int slice = job.first_span * span_slices; slice < job.end_span * span_slices; ++slice, ring.advance()) {
      ring.empty().wait(ring.parity() ^ 1);
      __syncwarp();
      if (kHasBulkCopy && !elected()) continue;
      const auto copy = [&](int to, const unsigned char* from, int bytes) {
        if constexpr (kHasBulkCopy) ring.full().copy_bulk(ring.stage() + to, from, bytes, policy);
        if constexpr (!kHasBulkCopy) copy_together<kWarpSize>(ring.stage() + to, from, bytes, lane_index());
      };
      ring.full().arrive_expecting(brings_operand ? operand_bytes : slots * tile_bytes);
      if (brings_operand) {
        copy(0, p.operand.block(patch.token_block) + static_cast<size_t>(slice) * operand_bytes, operand_bytes);
      } else {
        const int offset = (slice >> in_unit) * geometry.unit_bytes() + (slice & in_unit) * geometry.slice_bytes();
#pragma unroll
        for (int i = 0; i < kMostTiles; ++i) {
          const int to = operand_bytes + (first_slot + i) * tile_bytes;
          if (i < slots && p.twins == 0) copy(to, tiles[i] + offset, tile_bytes);
          if (i < slots && p.twins != 0 && (first_slot + i) % 2 == blockIdx.x % 2)
            ring.full().copy_bulk_to_both(ring.stage() + to, tiles[i] + offset, tile_bytes);
        }
      }
      if constexpr (!kHasBulkCopy) ring.full().arrive_after_copies();
    }
  }
  finish_copies();
}

template <int kTokens>
using PatchSums = float4[kWarpTiles][kTokens / 8];

// A warp's two tiles in one stage.
template <class Format, int kTokens>
class StageWeights {
 public:
  SKERRY_DEVICE StageWeights(const Ring& ring, int slice, uint32_t thread, const float (&gains)[kWarpTiles])
      : slices_{open(ring, slice, thread, 0, gains[0]), open(ring, slice, thread, 1, gains[1])} {}

  template <int kSteps>
  SKERRY_DEVICE void unpack(int first_step, uint4 (&fragments)[kSteps][kWarpTiles]) const {
#pragma unroll
    for (int i = 0; i < kSteps * kWarpTiles; ++i)
      fragments[i / kWarpTiles][i % kWarpTiles] = slices_[i % kWarpTiles].fragment(first_step + i / kWarpTiles);
    pin(fragments);
  }

 private:
  using U = Unit<Format>;

  static SKERRY_DEVICE Slice<Format> open(const Ring& ring, int slice, uint32_t thread, int own_tile, float gain) {
    const int slot = thread / kWarpSize * kWarpTiles + own_tile, lane = thread % kWarpSize;
    const unsigned char* tile =
        ring.stage() + kTokens * U::kSliceSteps * 32 + slot * (U::kSliceBytes + U::kHeaderBytes);
    const int in_unit = slice & (U::kSlices - 1);
    return {tile + in_unit * U::kHeaderBytes, tile + (1 - in_unit) * U::kSliceBytes, in_unit, lane, gain};
  }

  Slice<Format> slices_[kWarpTiles];
};

// Weights are unpacked in registers, for one batch of steps while the tensor cores work on the batch before.
//
// The compiler falls back to one product at a time, and says so with C7512 or C7513, if any is still running at a
// branch or at the end of the loop.
template <class Format, int kTokens>
SKERRY_DEVICE void multiply_stages(const Gemm& p, const Job& job, const Patch& patch, Ring& ring,
                                   PatchSums<kTokens>& sums) {
  constexpr int kBatch = kHasWarpgroupMma ? 2 : 1, kSteps = Unit<Format>::kSliceSteps,
                kSpanSlices = kSpanColumns / 16 / kSteps;
  const float gains[] = {p.outputs.parts[patch.part_of(0)].weights.gain,
                         p.outputs.parts[patch.part_of(1)].weights.gain};
  const uint32_t thread = thread_index_here();
  int slice = job.first_span * kSpanSlices;
  ring.full().wait(ring.parity());
  StageWeights<Format, kTokens> weights(ring, slice, thread, gains);
  uint4 fragments[2][kBatch][kWarpTiles];
  weights.unpack(0, fragments[0]);
  pin(sums);
  for (bool more = true; more;) {
    const uint32_t operand = uniform(shared_address(ring.stage()));
    Barrier& empty = ring.empty();
    more = ++slice < job.end_span * kSpanSlices;
#pragma unroll
    for (int step = 0; step < kSteps; step += kBatch) {
      start_products();
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        multiply_by_rows(sums, fragments[step / kBatch % 2][i], operand, Atoms::by_columns(kTokens), step + i);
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
        weights = {ring, slice, thread, gains};
      }
      weights.unpack((step + kBatch) % kSteps, fragments[(step / kBatch + 1) % 2]);
    }
    wait_for_products<0>();
    if constexpr (kHasWarpgroupMma) empty.arrive_in_block_if(lane_index() <= p.twins, lane_index());
  }
  pin(sums);
  ring.advance();
}

}  // namespace skerry::cuda
