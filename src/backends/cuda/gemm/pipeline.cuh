// The ring of stages through which one warpgroup feeds the other two. A stage holds the activations for one slice of
// columns, and then that slice of each of the patch's tiles. A job's last stage ends with its tokens' terms.
#pragma once

#include "backends/cuda/gemm/problem.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/unpack.cuh"
#include "base/math.h"

namespace skerry::cuda {

constexpr int kMaxStages = 10, kFeederWarps = 4, kWeightFeeders = kFeederWarps - 1;

struct __align__(16) StageBarriers {
  Barrier full[kMaxStages], empty[kMaxStages];
  float2 of_warps[kGemmWarps];  // for the teams that make the operand
};

// What finishing a patch needs of its tokens. A load of them would queue behind the next patch's weights.
template <int kTokens>
struct TokenTerms {
  float factors[kTokens];
  int32_t pairs[kTokens];  // for experts
};

class Ring {
 public:
  SKERRY_DEVICE explicit Ring(const Gemm& p) : p_(p) {}

  SKERRY_DEVICE unsigned char* stage() const { return dynamic_shared + index_ * p_.stage_bytes; }
  template <int kTokens>
  SKERRY_DEVICE TokenTerms<kTokens>& terms() const {
    return reinterpret_cast<TokenTerms<kTokens>*>(stage() + p_.stage_bytes)[-1];
  }
  SKERRY_DEVICE StageBarriers& barriers() const {
    return *reinterpret_cast<StageBarriers*>(dynamic_shared + p_.stages * p_.stage_bytes);
  }
  SKERRY_DEVICE unsigned char* grids() const { return reinterpret_cast<unsigned char*>(&barriers() + 1); }
  SKERRY_DEVICE Barrier& full() const { return barriers().full[index_]; }
  SKERRY_DEVICE Barrier& empty() const { return barriers().empty[index_]; }
  SKERRY_DEVICE uint32_t parity() const { return parity_; }

  SKERRY_DEVICE void advance(bool wanted = true) {
    index_ += wanted ? 1 : 0;
    parity_ ^= index_ == p_.stages ? 1 : 0;
    index_ = index_ == p_.stages ? 0 : index_;
  }

  // By one lane of each multiplying warp, in both twins.
  SKERRY_DEVICE void release_if(Barrier& empty, bool wanted) const {
    if constexpr (kHasWarpgroupMma) {
      empty.arrive_in_block_if(wanted && lane_index() <= p_.twins, lane_index() & p_.twins);
    } else {
      empty.arrive_if(wanted && lane_index() == 0);
    }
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

// Calls fill(slice, last) for each of a job's stages once it is empty: in one lane where copies are bulk, and else in
// all. It says how many bytes it will copy before it starts on them.
template <class Fill>
SKERRY_DEVICE void fill_stages(Ring& ring, const Job& job, const Geometry& geometry, Fill fill) {
  const int span_slices = geometry.slice_columns == kSpanColumns ? 1 : 2, end = job.end_span * span_slices;
#pragma unroll 1
  for (int slice = job.first_span * span_slices; slice < end; ++slice, ring.advance()) {
    ring.empty().wait(ring.parity() ^ 1);
    __syncwarp();
    if (kHasBulkCopy && !elected()) continue;
    fill(slice, slice + 1 == end);
    if constexpr (!kHasBulkCopy) ring.full().arrive_after_copies();
  }
}

SKERRY_DEVICE void copy_to_stage(const Ring& ring, void* to, const void* from, int bytes, uint64_t policy) {
  if constexpr (kHasBulkCopy) ring.full().copy_bulk(to, from, bytes, policy);
  if constexpr (!kHasBulkCopy) copy_together<kWarpSize>(static_cast<unsigned char*>(to), from, bytes, lane_index());
}

template <int kTokens>
SKERRY_DEVICE void feed_operand(const Gemm& p) {
  outlast_previous_kernel();
  Ring ring(p);
  Jobs jobs(p);
  if (p.teams != 0) {
    wait_until_at_least(p.operand_counter(), gridDim.x);
    fence_async_global();
    __syncwarp();
  }
  for (Job job; jobs.next(p, job);) {
    const Patch patch(p, job.patch);
    const unsigned char* block = p.operand.block(patch.token_block);
    const uint32_t bytes = kTokens * p.geometry[patch.part].slice_columns * 2;
    fill_stages(ring, job, p.geometry[patch.part], [&](uint32_t slice, bool last) {
      constexpr int kTermBytes = kTokens * 4;
      const uint64_t policy = l2_policy(false);
      ring.full().arrive_expecting(bytes + (!last ? 0 : p.grouped() ? 2 * kTermBytes : kTermBytes));
      copy_to_stage(ring, ring.stage(), block + static_cast<size_t>(slice) * bytes, bytes, policy);
      if (!last) return;
      TokenTerms<kTokens>& terms = ring.terms<kTokens>();
      const int token = patch.token_block * kTokens;
      copy_to_stage(ring, terms.factors, p.operand.token_factors + token, kTermBytes, policy);
      if (p.grouped()) copy_to_stage(ring, terms.pairs, p.grouping.slot_pairs + token, kTermBytes, policy);
    });
  }
  if (p.teams != 0 && lane_index() == 0) leave_counter(p.operand_counter(), gridDim.x);
}

// While the operand is being made, its loads and stores would queue behind a whole ring of weights. So until its first
// slice has come, stages are asked for no faster than memory delivers them.
SKERRY_DEVICE void keep_pace(const Gemm& p, const Ring& ring) {
  const uint32_t start = clock();
  while (static_cast<uint32_t>(clock()) - start < p.stage_cycles && !ring.barriers().full[0].passed(0)) {
  }
}

// A lone warp takes several cycles for each instruction, and a spill here would hold up the tensor cores.
template <int kTokens, bool kTwins>
SKERRY_DEVICE void feed_weights(const Gemm& p, int feeder) {
  constexpr int kTwinCount = kTwins ? 2 : 1, kStep = kWeightFeeders * kTwinCount, kMost = divide_up(kPatchTiles, kStep);
  const int first_slot = feeder * kTwinCount + blockIdx.x % kTwinCount;
  const bool has_most = first_slot + (kMost - 1) * kStep < kPatchTiles;
  const uint64_t policy = l2_policy(p.read_once);
  if (p.late_grouping) outlast_previous_kernel();
  Ring ring(p);
  // The widest has few stages, and no register to count them in.
  int paced = kHasBulkCopy && kTokens < 128 && p.stage_cycles > 0 ? p.stages - 1 : 0;
  Jobs jobs(p);
  for (Job job; jobs.next(p, job);) {
    const Patch patch(p, job.patch);
    const Geometry geometry = p.geometry[patch.part];
    const int bytes = geometry.slice_bytes() + geometry.header_bytes, in_unit = geometry.slices - 1;
    const int first_place = kTokens * geometry.slice_columns * 2 + first_slot * bytes;
    const int expert = p.expert_of(patch.token_block);
    const unsigned char* tiles[kMost];
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      // Slots past the matrix's end repeat its last tile, and their sums are dropped.
      const PackedMatrix& matrix = p.outputs.parts[patch.part_of(first_slot + i * kStep)].weights;
      tiles[i] = matrix.tile(min(patch.tile_of(first_slot + i * kStep), matrix.tiles() - 1), expert);
    }
    fill_stages(ring, job, geometry, [&](int slice, bool) {
      ring.full().arrive_expecting((has_most ? kMost : kMost - 1) * kTwinCount * bytes);
      const uint32_t offset = (slice >> in_unit) * geometry.unit_bytes() + (slice & in_unit) * geometry.slice_bytes();
#pragma unroll
      for (int i = 0; i < kMost && (i + 1 < kMost || has_most); ++i) {
        unsigned char* to = ring.stage() + first_place + i * kStep * bytes;
        kTwins ? ring.full().copy_bulk_to_both(to, tiles[i] + offset, bytes, policy)
               : copy_to_stage(ring, to, tiles[i] + offset, bytes, policy);
      }
      if (paced > 0) --paced, keep_pace(p, ring);
    });
  }
}

// Weights need not wait for the previous kernel, unless it may be choosing their experts.
template <int kTokens>
SKERRY_DEVICE void feed_stages(const Gemm& p, int feeder) {
  if (feeder == kWeightFeeders) {
    feed_operand<kTokens>(p);
  } else if (kHasWarpgroupMma && p.twins != 0) {
    feed_weights<kTokens, true>(p, feeder);
  } else {
    feed_weights<kTokens, false>(p, feeder);
  }
  finish_copies();
}

template <int kTokens>
using PatchSums = float4[kWarpTiles][kTokens / 8];

// A warp's two tiles in one stage.
template <class Format, int kTokens>
class StageWeights {
 public:
  SKERRY_DEVICE StageWeights(const Ring& ring, int slice, uint32_t thread, const float (&gains)[kWarpTiles],
                             uint32_t grid)
      : slices_{open(ring, slice, thread, 0, gains[0], grid), open(ring, slice, thread, 1, gains[1], grid)} {}

  template <int kSteps>
  SKERRY_DEVICE void unpack(int first_step, uint4 (&fragments)[kSteps][kWarpTiles]) const {
#pragma unroll
    for (int i = 0; i < kSteps * kWarpTiles; ++i)
      fragments[i / kWarpTiles][i % kWarpTiles] = slices_[i % kWarpTiles].fragment(first_step + i / kWarpTiles);
    pin(fragments);
  }

 private:
  using U = Unit<Format>;

  static SKERRY_DEVICE Slice<Format> open(const Ring& ring, int slice, uint32_t thread, int own_tile, float gain,
                                          uint32_t grid) {
    const int slot = thread / kWarpSize * kWarpTiles + own_tile, lane = thread % kWarpSize;
    const unsigned char* tile =
        ring.stage() + kTokens * U::kSliceSteps * 32 + slot * (U::kSliceBytes + U::kHeaderBytes);
    const int in_unit = slice & (U::kSlices - 1);
    return {tile + in_unit * U::kHeaderBytes, tile + (1 - in_unit) * U::kSliceBytes, in_unit, lane, gain, grid};
  }

  Slice<Format> slices_[kWarpTiles];
};

// Weights are unpacked in registers, for one batch of steps while the tensor cores work on the batch before. It
// keeps the last stage, for its terms.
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
  const uint32_t thread = thread_index_here(), grid = shared_address(ring.grids()) + p.grids.part_offsets[patch.part];
  int slice = job.first_span * kSpanSlices;
  ring.full().wait(ring.parity());
  StageWeights<Format, kTokens> weights(ring, slice, thread, gains, grid);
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
          ring.release_if(empty, more);
          if (!more) break;
        }
        // Warpgroup products still hold this stage. After the last, it opens the same one again to avoid a branch.
        ring.advance(more);
        ring.full().wait(ring.parity());
        weights = {ring, slice, thread, gains, grid};
      }
      weights.unpack((step + kBatch) % kSteps, fragments[(step / kBatch + 1) % 2]);
    }
    wait_for_products<0>();
    if constexpr (kHasWarpgroupMma) ring.release_if(empty, more);
  }
  pin(sums);
}

}  // namespace skerry::cuda
