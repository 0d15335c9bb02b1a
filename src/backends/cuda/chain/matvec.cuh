// A block's part of a matmul over a few tokens, with weights from the streamer.
#pragma once

#include "backends/cuda/chain/problem.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace skerry::cuda {

// The layout of the working area.
struct MatvecArea {
  // Worker w's sums for row i have slot w + i: the two only ever grow together.
  static constexpr int kSlots = 2 * kWorkers - 1;
  int tokens, chunk_columns;

  constexpr int squares() const { return 0; }                                        // [token][worker], padded to 16
  constexpr int strip_factors() const { return squares() + kChainTokens * 16 * 4; }  // [strip][token]
  constexpr int sums() const {
    return strip_factors() + chunk_columns / kStripColumns * kChainTokens * 4;
  }  // [slot][token][row]
  constexpr int halves() const { return (sums() + kSlots * tokens * kTileRows * 4 + 127) / 128 * 128; }
  constexpr int token_bytes() const { return 2 * chunk_columns + 64; }  // two tokens fill the banks
  constexpr int bytes() const { return halves() + tokens * token_bytes(); }

  static SKERRY_DEVICE float* floats(int offset) { return reinterpret_cast<float*>(ChainShared::area() + offset); }
};

class MatvecWorker {
 public:
  SKERRY_DEVICE MatvecWorker(const Chain& chain, const Matvec& m, int worker, RingCursor& cursor)
      : chain_(chain), m_(m), area_{m.input.tokens, m.chunk_columns}, worker_(worker), cursor_(cursor) {}

  // Calls wait() once, before it reads what earlier steps wrote.
  template <class Wait>
  SKERRY_DEVICE void run(Wait wait) {
    Batches batches(m_);
    Batch batch{};
    if (!batches.next(m_, batch)) return wait();
    Share share(batch, worker_);
    wait();
    for (bool first = true;; first = false) {
      const float first_addend = threadIdx.x < outputs(batch) ? addend(batch, threadIdx.x) : 0.0f;
      for (int chunk = 0; chunk < batch.tile_units; chunk += batch.chunk_units) {
        if (first || batch.chunk_units < batch.tile_units) {
          if (chunk > 0) sync_first<kWorkerThreads>();
          stage(chunk * m_.units[batch.part].columns, first);
          sync_first<kWorkerThreads>();
        }
        SKERRY_TRACE(1);
#pragma unroll 1
        for (int which = 0; which < 2; ++which) {
          const Segment segment = share.segment(batch, which, chunk);
          if (segment.in_share) keep(multiply(batch, segment), segment.row, chunk == 0);
        }
      }
      sync_first<kWorkerThreads>();
      SKERRY_TRACE(2);
      finish(batch, first_addend);
      if (!batches.next(m_, batch)) return;
      share = Share(batch, worker_);
      sync_first<kWorkerThreads>();
    }
  }

 private:
  // Brings a chunk of activations into shared memory as f16, a warp to a strip, in the order of packed_layout.h.
  SKERRY_DEVICE void stage(int first_column, bool count_squares) const {
    constexpr int kAtOnce = 4;
    const MatmulInput input = m_.input;
    const bool normed = input.norm_weight != nullptr;
    const int strips = divide_up(min(m_.chunk_columns, input.columns - first_column), kStripColumns),
              tasks = strips * input.tokens;
    float* squares = MatvecArea::floats(area_.squares()) + worker_;
    if (count_squares && first_column == 0 && lane_ < kChainTokens) squares[16 * lane_] = 0;
    __syncwarp();

    int token = 0, strip = worker_;
    for (int task = worker_; task < tasks; task += kAtOnce * kWorkers) {
      // Values that are set only on some paths would hold their registers through the whole kernel.
      float4 x[kAtOnce][2] = {}, weights[kAtOnce][2] = {};
      int tokens[kAtOnce] = {}, places[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i, strip += kWorkers) {
        if (task + i * kWorkers >= tasks) break;
        while (strip >= strips) strip -= strips, ++token;
        tokens[i] = token, places[i] = strip;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int column = first_column + strip * kStripColumns + lane_ * 8 + half * 4;
          x[i][half] = input.load_aligned(input.x + static_cast<size_t>(token) * input.columns, column);
          if (normed) weights[i][half] = input.load_aligned(input.norm_weight, column);
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (task + i * kWorkers >= tasks) break;
        float4 a = x[i][0], b = x[i][1];
        if (normed) {
          const float sum = warp_reduce(sum_of_squares(a) + sum_of_squares(b), Sum{});
          if (count_squares && lane_ == 0) squares[16 * tokens[i]] += sum;
          a = a * weights[i][0], b = b * weights[i][1];
        }
        const float largest = fmaxf(largest_magnitude(a), largest_magnitude(b));
        const HalfRange range(__int_as_float(__reduce_max_sync(kAllLanes, __float_as_int(largest))));
        const auto pair = [&](float low, float high) { return pack_halves(low * range.up, high * range.up); };
        auto* to = reinterpret_cast<uint4*>(ChainShared::area() + area_.halves() + tokens[i] * area_.token_bytes());
        to[places[i] * kWarpSize + (lane_ & 16) + lane_ % 4 * 4 + lane_ / 4 % 4] = {pair(a.x, a.y), pair(a.z, a.w),
                                                                                    pair(b.x, b.y), pair(b.z, b.w)};
        MatvecArea::floats(area_.strip_factors())[places[i] * kChainTokens + tokens[i]] = range.down;
      }
    }
  }

  // Rows 2g and 2g + 1 of the segment's tile, times tokens 2t and 2t + 1.
  SKERRY_DEVICE float4 multiply(const Batch& batch, const Segment& segment) {
    const PackedMatrix& matrix = part_of(m_, batch, segment.row).weights;
    float4 sums{};
    visit_format_on_device(matrix.type, [&]<class Format>(Format) {
      sums = multiply_units<Format>(segment, m_.units[batch.part].per_piece, matrix.gain);
    });
    return sums;
  }

  template <class Format>
  SKERRY_DEVICE float4 multiply_units(const Segment& segment, int per_piece, float gain) {
    using U = Unit<Format>;
    const bool has_token = lane_ / 4 < area_.tokens;
    const uint32_t halves =
        shared_address(ChainShared::area() + area_.halves()) + lane_ / 4 * area_.token_bytes() + lane_ % 4 * 16;
    const auto* factors = reinterpret_cast<const float2*>(MatvecArea::floats(area_.strip_factors())) + lane_ % 4;
    const unsigned char* ring = ChainShared::ring(chain_, worker_);
    float4 sums{};
    uint4 x[U::kSliceSteps / 2] = {};
    for (uint32_t unit = segment.first_unit, end = unit + segment.units; unit < end;) {
      const uint32_t count = min(per_piece, end - unit);
      const RingCursor place = cursor_.placed(count * U::kBytes, chain_.ring_bytes);
      cursor_ = place.after(count * U::kBytes);
      RingCursor::barrier(worker_, place.pieces).wait(RingCursor::parity(place.pieces));
#pragma unroll 1
      for (uint32_t at = place.offset; at < cursor_.offset; at += U::kBytes, ++unit) {
        float4 even{}, odd{};
#pragma unroll
        for (int slice = 0; slice < U::kSlices; ++slice) {
          const Slice<Format> weights(ring + at + U::slice_offset(slice), ring + at + U::kSliceBytes, slice, lane_,
                                      gain);
#pragma unroll
          for (int i = 0; i < U::kSliceSteps / 2; ++i)
            load_shared_if(has_token, halves + 2 * (unit * U::kColumns + slice * kSpanColumns) + 64 * i, x[i]);
#pragma unroll
          for (int i = 0; i < U::kSliceSteps / 2; ++i) {
            mma(even, weights.fragment(2 * i), x[i].x, x[i].y);
            mma(odd, weights.fragment(2 * i + 1), x[i].z, x[i].w);
          }
        }
        const float2 factor = factors[unit * U::kColumns / kStripColumns * (kChainTokens / 2)];
        sums = sums + (even + odd) * float4{factor.x, factor.y, factor.x, factor.y};
      }
      fence_async_shared();  // or the next copy into this place can overtake the reads above
      __syncwarp();
      if (lane_ == 0) ChainShared::get().consumed[worker_] = cursor_.mark();
    }
    return sums;
  }

  SKERRY_DEVICE float* sums_of(int slot, int token) const {
    return MatvecArea::floats(area_.sums()) + (slot * area_.tokens + token) * kTileRows;
  }

  SKERRY_DEVICE void keep(float4 sums, int row, bool first_chunk) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = lane_ % 4 * 2 + i;
      if (token >= area_.tokens) break;
      float2& kept = reinterpret_cast<float2*>(sums_of(worker_ + row, token))[lane_ / 4];
      const float2 before = first_chunk ? float2{} : kept;
      kept = {before.x + (i == 0 ? sums.x : sums.y), before.y + (i == 0 ? sums.z : sums.w)};
    }
  }

  struct Output {
    int tile, token, row;  // the row in its matrix
  };

  SKERRY_DEVICE int outputs(const Batch& batch) const { return batch.tiles * kTileRows * area_.tokens; }

  SKERRY_DEVICE Output output(const Batch& batch, uint32_t index) const {
    const int token = area_.tokens == 1 ? 0 : index / kTileRows / batch.tiles,
              tile = index / kTileRows - token * batch.tiles;
    return {tile, token, (batch.first_tile + tile) * kTileRows + static_cast<int>(index % kTileRows)};
  }

  // The bias and the residual. The first of each thread is fetched before the weights are worked through.
  SKERRY_DEVICE float addend(const Batch& batch, int index) const {
    const MatmulPart& part = m_.outputs.parts[batch.part];
    const Output at = output(batch, index);
    if (at.row >= part.weights.rows) return 0;
    const float* residual = m_.outputs.residual;
    if (part.bias == nullptr)
      return residual == nullptr ? 0.0f : __ldcg(residual + at.token * part.weights.rows + at.row);
    if (residual == nullptr) return __ldcg(part.bias + at.row);
    return __ldcg(part.bias + at.row) + __ldcg(residual + at.token * part.weights.rows + at.row);
  }

  SKERRY_DEVICE void finish(const Batch& batch, float first_addend) const {
    const MatmulPart& part = m_.outputs.parts[batch.part];
    for (int index = threadIdx.x; index < outputs(batch); index += kWorkerThreads) {
      const Output at = output(batch, index);
      if (at.row >= part.weights.rows) continue;
      float squares = 0;
      if (m_.input.norm_weight != nullptr) {
#pragma unroll
        for (int worker = 0; worker < kWorkers; ++worker)
          squares += MatvecArea::floats(area_.squares())[16 * at.token + worker];
      }
      const float norm = m_.input.norm_factor(squares);
      const auto product = [&](int row) {
        const int first = batch.worker_of(row * batch.chunk_units),
                  last = batch.worker_of((row + 1) * batch.chunk_units - 1);
        float sum = 0;
#pragma unroll 4
        for (int worker = first; worker <= last; ++worker) sum += sums_of(worker + row, at.token)[at.row % kTileRows];
        return sum * (norm / part_of(m_, batch, row).weights.gain);
      };
      float value = product(at.tile) + (index == threadIdx.x ? first_addend : addend(batch, index));
      if (m_.outputs.gate != Gate::none) {
        const float* bias = m_.outputs.parts[1].bias;
        const float second = product(batch.tiles + at.tile) + (bias == nullptr ? 0.0f : __ldcg(bias + at.row));
        m_.outputs.visit_gate([&](auto gate) { value = gate(value) * second; });
      }
      part.out[at.token * part.weights.rows + at.row] = value;
    }
  }

  const Chain& chain_;
  const Matvec& m_;
  const MatvecArea area_;
  const int worker_, lane_ = lane_index();
  RingCursor& cursor_;
};

}  // namespace skerry::cuda
