// A block's part of a matmul over a few tokens.
#pragma once

#include "backends/cuda/chain/shares.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace skerry::cuda {

template <bool kOneToken>
class MatvecWorker {
 public:
  SKERRY_DEVICE MatvecWorker(const ChainStep& step, Worker& worker)
      : step_(step), m_(step.matvec), area_(m_.area), tokens_(kOneToken ? 1 : m_.input.tokens), worker_(worker) {}

  SKERRY_DEVICE void run(int index) {
    Batches batches(m_);
    for (bool first = true; batches.any(); first = false) {
      const Batch batch = batches.next(m_);
      const Share share(batch, worker_.index);
      const Output own = output(batch, threadIdx.x);
      if (!first) sync_first<kWorkerThreads>();
#pragma unroll 1
      for (int chunk = 0; chunk < batch.tile_units; chunk += batch.chunk_units.value) {
        if (first || batch.chunk_units.value < batch.tile_units) {
          if (chunk > 0) sync_first<kWorkerThreads>();
          stage(chunk * m_.parts[batch.part].unit_columns);
          worker_.trace(0);
          sync_first<kWorkerThreads>();
        }
        if (first && chunk == 0) worker_.trace(1);
        ChainShared::get().steps_staged = index + 1;
#pragma unroll 1
        for (int which = 0; which < share.segments(batch); ++which) {
          const Segment segment = share.segment(batch, which, chunk);
          keep(multiply(batch, segment), segment.row, chunk == 0);
        }
      }
      sync_first<kWorkerThreads>();
      worker_.trace(2);
      finish(batch, own);
    }
  }

 private:
  static constexpr int kStripColumns = MatvecArea::kStripColumns;

  static SKERRY_DEVICE float* floats(int offset) { return reinterpret_cast<float*>(ChainShared::area() + offset); }

  // Brings a chunk of activations into shared memory as f16, a warp to a strip, in the order of packed_layout.h.
  SKERRY_DEVICE void stage(uint32_t first_column) const {
    constexpr int kAtOnce = kOneToken ? 4 : 5;
    const uint32_t vectors = m_.input.columns / 4u, first_strip = first_column / kStripColumns;
    const uint32_t items = divide_up(min(m_.chunk_columns, m_.input.columns - first_column), kStripColumns) * tokens_;
    const uint32_t first = items * worker_.index / kWorkers, end = items * (worker_.index + 1) / kWorkers;
    const auto* x = reinterpret_cast<const float4*>(m_.input.x);
    const auto* norm_weight = reinterpret_cast<const float4*>(m_.input.norm_weight);
    // Lanes past the row's end read its last values again, which meet weights of zero.
    const auto wanted_vector = [&](uint32_t strip) { return (first_strip + strip) * (kStripColumns / 4) + 2 * lane_; };
    const auto vector_of = [&](uint32_t strip) { return min(wanted_vector(strip), vectors - 2); };
    unsigned char* halves = ChainShared::area() + area_.halves + ((lane_ & 16) + lane_ % 4 * 4 + lane_ / 4 % 4) * 16;
    Receiver receiver(step_.received, worker_.runs);

#pragma unroll 1
    for (uint32_t item = first; item < end; item += kAtOnce) {
      const uint32_t item_strip = kOneToken ? item : static_cast<int>(item) / Divisor::of(tokens_), count = end - item;
      const auto each = [&](auto visit) {
        uint32_t strip = item_strip, token = item - item_strip * tokens_;
#pragma unroll
        for (int i = 0; i < kAtOnce && i < count; ++i) {
          visit(i, strip, token);
          if (++token == tokens_) token = 0, ++strip;
        }
      };
      // Values that are set only on some paths would hold their registers through the whole kernel.
      float4 values[kAtOnce][2] = {}, weights[kAtOnce][2] = {};
      if (norm_weight != nullptr) {
        each([&](int i, uint32_t strip, uint32_t) {
          weights[i][0] = __ldca(norm_weight + vector_of(strip)),
          weights[i][1] = __ldca(norm_weight + vector_of(strip) + 1);
        });
      }
      do {
        each([&](int i, uint32_t strip, uint32_t token) {
          const float4* from = x + (token * vectors + vector_of(strip));
          values[i][0] = load_relaxed(from), values[i][1] = load_relaxed(from + 1);
        });
        each([&](int i, uint32_t, uint32_t) {
          values[i][0] = receiver.open(values[i][0]), values[i][1] = receiver.open(values[i][1]);
        });
      } while (receiver.must_retry());

      each([&](int i, uint32_t strip, uint32_t token) {
        float4 a = values[i][0], b = values[i][1];
        if (norm_weight != nullptr) {
          const float squares = wanted_vector(strip) < vectors ? sum_of_squares(a) + sum_of_squares(b) : 0.0f;
          floats(area_.squares)[token * area_.token_strips + first_strip + strip] = warp_reduce(squares, Sum{});
          a = a * weights[i][0], b = b * weights[i][1];
        }
        const float largest = fmaxf(largest_magnitude(a), largest_magnitude(b));
        const HalfRange range(__int_as_float(__reduce_max_sync(kAllLanes, __float_as_int(largest))));
        const auto pair = [&](float low, float high) { return pack_halves(low * range.up, high * range.up); };
        *reinterpret_cast<uint4*>(halves + token * area_.token_bytes + strip * (2 * kStripColumns)) = {
            pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y), pair(b.z, b.w)};
        floats(0)[strip * kChainTokens + token] = range.down;
      });
    }
  }

  SKERRY_DEVICE float norm_factor(int token) const {
    if (m_.input.norm_weight == nullptr) return 1;
    const auto* squares = reinterpret_cast<const float4*>(floats(area_.squares) + token * area_.token_strips);
    const int strips = divide_up(m_.input.columns, kStripColumns);
    float4 sum{};
#pragma unroll 4
    for (int i = 0; i < strips; i += 4) {
      const float4 four = squares[i / 4];
      sum = sum + float4{four.x, i + 1 < strips ? four.y : 0.0f, i + 2 < strips ? four.z : 0.0f,
                         i + 3 < strips ? four.w : 0.0f};
    }
    return m_.input.norm_factor((sum.x + sum.y) + (sum.z + sum.w));
  }

  // Rows 2g and 2g + 1 of the segment's tile, times tokens 2t and 2t + 1.
  SKERRY_DEVICE float4 multiply(const Batch& batch, const Segment& segment) {
    const PackedMatrix& matrix = m_.outputs.parts[batch.part_of(segment.row)].weights;
    const float gain = matrix.gain, ungain = fast_reciprocal(gain);
    const int piece_units = m_.parts[batch.part].piece_units;
    float4 sums{};
    visit_format_on_device(matrix.type,
                           [&]<class Format>(Format) { sums = multiply_units<Format>(segment, piece_units, gain); });
    return sums * float4{ungain, ungain, ungain, ungain};
  }

  template <class Format>
  SKERRY_DEVICE float4 multiply_units(const Segment& segment, int piece_units, float gain) {
    using U = Unit<Format>;
    const bool has_token = lane_ / 4 < tokens_;
    const uint32_t halves =
        shared_address(ChainShared::area() + area_.halves) + lane_ / 4 * area_.token_bytes + lane_ % 4 * 16;
    const auto* factors = reinterpret_cast<const float2*>(floats(0)) + lane_ % 4;
    float4 sums{};
    uint4 x[U::kSliceSteps / 2] = {};
#pragma unroll 1
    for (uint32_t unit = segment.first_unit, end = unit + segment.units; unit < end;) {
      const uint32_t piece_end = min(unit + piece_units, end);
      const unsigned char* at = worker_.take((piece_end - unit) * U::kBytes);
#pragma unroll 1
      do {
        float4 even{}, odd{};
#pragma unroll
        for (int slice = 0; slice < U::kSlices; ++slice) {
          const Slice<Format> weights(at + U::slice_offset(slice), at + U::kSliceBytes, slice, lane_, gain);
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
        at += U::kBytes;
      } while (++unit < piece_end);
      worker_.release();
    }
    return sums;
  }

  SKERRY_DEVICE float* sums_of(int slot, int token) const {
    return floats(area_.sums) + (slot * tokens_ + token) * kTileRows;
  }

  SKERRY_DEVICE void keep(float4 sums, int row, bool first_chunk) const {
#pragma unroll
    for (int i = 0; i < (kOneToken ? 1 : 2); ++i) {
      const int token = lane_ % 4 * 2 + i;
      float2& kept = reinterpret_cast<float2*>(sums_of(worker_.index + row, token))[lane_ / 4];
      const float2 before = first_chunk || token >= tokens_ ? float2{} : kept;
      if (token < tokens_) kept = {before.x + (i == 0 ? sums.x : sums.y), before.y + (i == 0 ? sums.z : sums.w)};
    }
  }

  // One element of a batch's output. A thread works out its first before the activations have come.
  struct Output {
    int token;        // past the last where there is none
    int index;        // in the part's output, or -1 for a row past its end
    int slots[2][2];  // the first and last of the row's sums, and of those that its gate multiplies
    float bias[2], residual;
  };

  SKERRY_DEVICE Output output(const Batch& batch, uint32_t index) const {
    const int tile_index = index / kTileRows;
    Output o{.token = kOneToken ? (tile_index < batch.tiles ? 0 : 1) : tile_index / Divisor::of(batch.tiles),
             .index = -1};
    const MatmulPart& part = m_.outputs.parts[batch.part];
    const int tile = tile_index - o.token * batch.tiles,
              row = (batch.first_tile + tile) * kTileRows + index % kTileRows;
    if (o.token >= tokens_ || row >= part.weights.rows) return o;
    o.index = o.token * part.weights.rows + row;
    if (m_.outputs.residual != nullptr) o.residual = __ldcg(m_.outputs.residual + o.index);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (i == 1 && batch.rows == batch.tiles) break;
      const int own = tile + i * batch.tiles, first = own * batch.chunk_units.value;
      o.slots[i][0] = own + batch.worker_of(first);
      o.slots[i][1] = own + batch.worker_of(first + batch.chunk_units.value - 1);
      if (const float* bias = (&part)[i].bias; bias != nullptr) o.bias[i] = __ldcg(bias + row);
    }
    return o;
  }

  SKERRY_DEVICE void finish(const Batch& batch, Output o) const {
    const Sender sender(step_.sent, worker_.runs);
    for (int index = threadIdx.x; o.token < tokens_; o = output(batch, index += kWorkerThreads)) {
      if (o.index >= 0) {
        const float norm = norm_factor(o.token);
        const auto product = [&](int i) {
          constexpr int kAtOnce = 4;
          float sum = 0;
#pragma unroll 1
          for (int slot = o.slots[i][0]; slot <= o.slots[i][1]; slot += kAtOnce) {
#pragma unroll
            for (int j = 0; j < kAtOnce; ++j)
              sum += slot + j <= o.slots[i][1] ? sums_of(slot + j, o.token)[index % kTileRows] : 0.0f;
          }
          return sum * norm + o.bias[i];
        };
        float value = product(0) + o.residual;
        if (batch.rows != batch.tiles) {
          const float second = product(1);
          m_.outputs.visit_gate([&](auto gate) { value = gate(value) * second; });
        }
        sender.send(m_.parts[batch.part].first_sent + o.index, value);
        __stcg(m_.outputs.parts[batch.part].out + o.index, value);
      }
      if constexpr (kOneToken) break;
    }
  }

  const ChainStep& step_;
  const Matvec& m_;
  const MatvecArea area_;
  const int tokens_;
  const uint32_t lane_ = lane_index();
  Worker& worker_;
};

}  // namespace skerry::cuda
