// A block's part of a matmul over a few tokens.
#pragma once

#include "backends/cuda/chain/finisher.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace skerry::cuda {

template <int kTokens, bool kRich>
class MatvecWorker {
 public:
  SKERRY_DEVICE MatvecWorker(const ChainStep& step, Worker& worker)
      : step_(step), m_(step.matvec), tokens_(kOneToken ? 1 : m_.input.tokens), worker_(worker) {}

  SKERRY_DEVICE void run() {
    if (kRich) m_.grids.start_copy<kWorkerThreads>(ChainShared::area() + m_.grids_offset());
    Batches<kRich, !kOneToken> batches(m_);
    const Staging<kTokens, kRich> staging(m_, batches.chunk(), worker_);
    for (bool first = true; batches.any(); first = false) {
      const Batch batch = batches.next(m_);
      const Share share(batch, worker_.index);
      Finisher<kTokens, kRich> finisher(m_, batch);
      // Several tokens need the registers for staging, and one token the time after it.
      if (kOneToken) finisher.find_terms();
      if (first) {
        staging.fill(kRich && m_.experts.route.tokens > 0 ? Mailbox{} : step_.received, batches.token(),
                     kOneToken && m_.parts[batch.part].has_quads);
      }
      if (!kOneToken) finisher.find_terms();
      if (kRich) wait_for_copies();
      worker_.get_under_way();
      if (!kOneToken && first && threadIdx.x == 0) ChainShared::get().twins_parity ^= m_.twins;
#pragma unroll 1
      for (int i = 0; i < (share.more_units > 0 ? 2 : 1); ++i)
        multiply(batch, i == 0 ? share.first : share.second(), finisher);
      sync_first<kWorkerThreads>();
      finisher.finish(staging, batches.chunk(), worker_, step_.sent);
    }
  }

 private:
  static constexpr bool kOneToken = kTokens == 1;
  static constexpr int kGroups = divide_up(kTokens, kGroupTokens);

  SKERRY_DEVICE void multiply(const Batch& batch, const Segment& segment, const Finisher<kTokens, kRich>& finisher) {
    const PackedMatrix& matrix = m_.outputs.parts[batch.part_of(segment.row)].weights;
    float4 sums[kGroups] = {};
    visit_format_on_device(matrix.type, [&]<class Form>(Form) {
      if constexpr (kRich || !OnGrid<Form>) {
        if constexpr (kOneToken && kHasQuads<Form>) {
          multiply_integers<Form>(segment, batch.part, sums[0]);
        } else {
          multiply_halves<Form>(segment, batch.part, matrix.gain, sums);
        }
      }
    });
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int token = group * kGroupTokens + lane_ % 4 * 2;
      const float4 sum = sums[group];
      float* kept = finisher.sums_of(worker_.index + segment.row, token) + lane_ / 4 * 2;
      if (token < tokens_) *reinterpret_cast<float2*>(kept) = {sum.x, sum.z};
      if (token + 1 < tokens_) *reinterpret_cast<float2*>(kept + kTileRows) = {sum.y, sum.w};
    }
  }

  // Calls visit(unit, its bytes) for each of the segment's, as they come.
  template <class Form, class Visit>
  SKERRY_DEVICE void each_unit(const Segment& segment, int part, Visit visit) {
    const int piece_units = m_.parts[part].piece_units;
#pragma unroll 1
    for (uint32_t unit = segment.first_unit, end = unit + segment.units; unit < end;) {
      const uint32_t piece_end = min(unit + piece_units, end);
      const unsigned char* at = worker_.take((piece_end - unit) * Unit<Form>::kBytes);
#pragma unroll 1
      do {
        visit(unit, at);
        at += Unit<Form>::kBytes;
      } while (++unit < piece_end);
      worker_.release();
    }
  }

  SKERRY_DEVICE uint32_t grid_of(int part) const {
    return shared_address(ChainShared::area()) + m_.grids_offset() + m_.grids.part_offsets[part];
  }

  template <class Form>
  SKERRY_DEVICE void multiply_integers(const Segment& segment, int part, float4& sums) {
    using U = Unit<Form>;
    const uint32_t lane = thread_index_here() % kWarpSize, grid = grid_of(part);
    IntegerProduct product(Staging<kTokens, kRich>::integers(m_.area), lane);
    each_unit<Form>(segment, part, [&](uint32_t unit, const unsigned char* at) SKERRY_INLINE {
#pragma unroll
      for (int slice = 0; slice < U::kSlices; ++slice) {
        product.add(Runs<Form>(at + U::slice_offset(slice), at + U::kSliceBytes, slice, lane, grid),
                    unit * U::kSlices + slice);
      }
    });
    const float2 total = product.total();
    sums.x = total.x, sums.z = total.y;
  }

  // Rows 2g and 2g + 1 of the segment's tile, times tokens 2t and 2t + 1 of each group.
  template <class Form>
  SKERRY_DEVICE void multiply_halves(const Segment& segment, int part, float gain, float4 (&sums)[kGroups]) {
    using U = Unit<Form>;
    constexpr int kPairs = U::kSliceSteps / 2;
    const uint32_t lane = thread_index_here() % kWarpSize, grid = grid_of(part);
    const uint32_t halves =
        shared_address(ChainShared::area() + m_.area.halves) + lane / 4 * m_.area.token_bytes + lane % 4 * 16;
    const uint32_t group_bytes = kGroupTokens * m_.area.token_bytes;
    const float ungain = fast_reciprocal(gain);
    uint4 x[kGroups][kPairs] = {};
    each_unit<Form>(segment, part, [&](uint32_t unit, const unsigned char* at) SKERRY_INLINE {
      float4 products[2] = {};  // two run at once: of the two groups, or else of even and odd steps
#pragma unroll
      for (int slice = 0; slice < U::kSlices; ++slice) {
        const Slice<Form> weights(at + U::slice_offset(slice), at + U::kSliceBytes, slice, lane, gain, grid);
        const uint32_t columns = halves + 2 * (unit * U::kColumns + slice * kSpanColumns);
#pragma unroll
        for (int i = 0; i < kPairs * kGroups; ++i) {
          const int group = i % kGroups, pair = i / kGroups;
          load_shared_if(group * kGroupTokens + lane / 4 < tokens_, columns + group * group_bytes + 64 * pair,
                         x[group][pair]);
        }
#pragma unroll
        for (int step = 0; step < U::kSliceSteps; ++step) {
          const uint4 fragment = weights.fragment(step);
#pragma unroll
          for (int group = 0; group < kGroups; ++group) {
            const uint4& b = x[group][step / 2];
            mma(products[kGroups > 1 ? group : step % 2], fragment, step % 2 == 0 ? b.x : b.z,
                step % 2 == 0 ? b.y : b.w);
          }
        }
      }
      const float* factors = Staging<kTokens, kRich>::factors(unit * U::kColumns / MatvecArea::kStripColumns);
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const float2 factor = reinterpret_cast<const float2*>(factors + group * kGroupTokens)[lane % 4];
        const float4 product = kGroups > 1 ? products[group] : products[0] + products[1];
        sums[group] = sums[group] + product * float4{factor.x, factor.y, factor.x, factor.y};
      }
    });
#pragma unroll
    for (float4& sum : sums) sum = sum * ungain;
  }

  const ChainStep& step_;
  const Matvec& m_;
  const int tokens_;
  const uint32_t lane_ = lane_index();
  Worker& worker_;
};

}  // namespace skerry::cuda
