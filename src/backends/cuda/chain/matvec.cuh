// A block's part of a matmul over a few tokens.
#pragma once

#include "backends/cuda/chain/finisher.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace skerry::cuda {

template <bool kOneToken, bool kRich>
class MatvecWorker {
 public:
  SKERRY_DEVICE MatvecWorker(const ChainStep& step, Worker& worker)
      : step_(step), m_(step.matvec), tokens_(kOneToken ? 1 : m_.input.tokens), worker_(worker) {}

  SKERRY_DEVICE void run() {
    Batches<kRich> batches(m_);
    const Staging<kOneToken, kRich> staging(m_, batches.chunk(), worker_);
    for (bool first = true; batches.any(); first = false) {
      const Batch batch = batches.next(m_);
      const Share share(batch, worker_.index);
      Finisher<kOneToken, kRich> finisher(m_, batch);
      // Several tokens need the registers for staging, and one token the time after it.
      if (kOneToken) finisher.find_terms();
      if (first) staging.fill(kRich && m_.experts.route.tokens > 0 ? Mailbox{} : step_.received, batches.token());
      if (!kOneToken) finisher.find_terms();
      worker_.get_under_way();
#pragma unroll 1
      for (int i = 0; i < (share.more_units > 0 ? 2 : 1); ++i)
        multiply(batch, i == 0 ? share.first : share.second(), finisher);
      sync_first<kWorkerThreads>();
      finisher.finish(staging, batches.chunk(), worker_, step_.sent);
    }
  }

 private:
  SKERRY_DEVICE void multiply(const Batch& batch, const Segment& segment, const Finisher<kOneToken, kRich>& finisher) {
    const PackedMatrix& matrix = m_.outputs.parts[batch.part_of(segment.row)].weights;
    const float gain = matrix.gain, ungain = fast_reciprocal(gain);
    const int piece_units = m_.parts[batch.part].piece_units, token = lane_ % 4 * 2;
    float4 sums{};
    visit_format_on_device(matrix.type,
                           [&]<class Form>(Form) { sums = multiply_units<Form>(segment, piece_units, gain); });
    sums = sums * ungain;
    float* kept = finisher.sums_of(worker_.index + segment.row, token) + lane_ / 4 * 2;
    if (token < tokens_) *reinterpret_cast<float2*>(kept) = {sums.x, sums.z};
    if (token + 1 < tokens_) *reinterpret_cast<float2*>(kept + kTileRows) = {sums.y, sums.w};
  }

  // Rows 2g and 2g + 1 of the segment's tile, times tokens 2t and 2t + 1.
  template <class Form>
  SKERRY_DEVICE float4 multiply_units(const Segment& segment, int piece_units, float gain) {
    using U = Unit<Form>;
    constexpr int kPairs = U::kSliceSteps / 2;
    const uint32_t lane = thread_index_here() % kWarpSize;
    const uint32_t halves =
        shared_address(ChainShared::area() + m_.area.halves) + lane / 4 * m_.area.token_bytes + lane % 4 * 16;
    float4 sums{};
    uint4 x[kPairs] = {};
#pragma unroll 1
    for (uint32_t unit = segment.first_unit, end = unit + segment.units; unit < end;) {
      const uint32_t piece_end = min(unit + piece_units, end);
      const unsigned char* at = worker_.take((piece_end - unit) * U::kBytes);
#pragma unroll 1
      do {
        float4 even{}, odd{};
#pragma unroll
        for (int slice = 0; slice < U::kSlices; ++slice) {
          const Slice<Form> weights(at + U::slice_offset(slice), at + U::kSliceBytes, slice, lane, gain);
          const uint32_t columns = halves + 2 * (unit * U::kColumns + slice * kSpanColumns);
#pragma unroll
          for (int i = 0; i < kPairs; ++i) load_shared_if(lane / 4 < tokens_, columns + 64 * i, x[i]);
#pragma unroll
          for (int i = 0; i < kPairs; ++i) {
            mma(even, weights.fragment(2 * i), x[i].x, x[i].y);
            mma(odd, weights.fragment(2 * i + 1), x[i].z, x[i].w);
          }
        }
        const float* factors = Staging<kOneToken, kRich>::factors(unit * U::kColumns / MatvecArea::kStripColumns);
        const float2 factor = reinterpret_cast<const float2*>(factors)[lane % 4];
        sums = sums + (even + odd) * float4{factor.x, factor.y, factor.x, factor.y};
        at += U::kBytes;
      } while (++unit < piece_end);
      worker_.release();
    }
    return sums;
  }

  const ChainStep& step_;
  const Matvec& m_;
  const int tokens_;
  const uint32_t lane_ = lane_index();
  Worker& worker_;
};

}  // namespace skerry::cuda
