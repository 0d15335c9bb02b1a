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

  SKERRY_DEVICE void run() {
    for (bool first = true; batches_.any(); first = false) {
      const Batch batch = batches_.next(m_);
      const Share share(batch, worker_.index);
      Outputs outputs = outputs_of(batch);
      // Several tokens need the registers for staging, and one token the time after it.
      if (kOneToken) find_terms(batch, outputs);
      if (first) stage();
      if (!kOneToken) find_terms(batch, outputs);
      if (first) worker_.trace(0);
      worker_.get_under_way();
      if (first) worker_.trace(1);
#pragma unroll 1
      for (int i = 0; i < (share.more_units > 0 ? 2 : 1); ++i) {
        const Segment segment = i == 0 ? share.first : share.second();
        keep(multiply(batch, segment), segment.row);
      }
      sync_first<kWorkerThreads>();
      worker_.trace(2);
      finish(batch, outputs);
    }
  }

 private:
  static constexpr int kStripColumns = MatvecArea::kStripColumns;

  static SKERRY_DEVICE float* floats(int offset) { return reinterpret_cast<float*>(ChainShared::area() + offset); }

  SKERRY_DEVICE uint32_t strips() const {
    return divide_up<uint32_t>(min(m_.chunk_columns, m_.input.columns - batches_.chunk() * m_.chunk_columns),
                               kStripColumns);
  }

  // Brings the block's chunk of activations into shared memory as f16, a warp to a strip, in the order of
  // packed_layout.h.
  SKERRY_DEVICE void stage() const {
    constexpr int kAtOnce = kOneToken ? 4 : 5, kStripsAtOnce = kOneToken ? 4 : 2;
    const uint32_t vectors = m_.input.columns / 4u,
                   first_strip = batches_.chunk() * (m_.chunk_columns / static_cast<uint32_t>(kStripColumns));
    const uint32_t items = strips() * tokens_;
    const uint32_t first = items * worker_.index / kWorkers, end = items * (worker_.index + 1) / kWorkers;
    const auto* x = reinterpret_cast<const float4*>(m_.input.x);
    const auto* norm_weight = reinterpret_cast<const float4*>(m_.input.norm_weight);
    // Lanes past the row's end read its last values again, which meet weights of zero.
    const auto wanted_vector = [&](uint32_t strip) { return (first_strip + strip) * (kStripColumns / 4) + 2 * lane_; };
    const auto vector_of = [&](uint32_t strip) { return min(wanted_vector(strip), vectors - 2); };
    unsigned char* halves = ChainShared::area() + area_.halves + ((lane_ & 16) + lane_ % 4 * 4 + lane_ / 4 % 4) * 16;
    Receiver receiver(step_.received, worker_.runs);

#pragma unroll 1
    for (uint32_t item = first, count = 0; item < end; item += count) {
      const uint32_t item_strip = kOneToken ? item : static_cast<int>(item) / Divisor::of(tokens_);
      count = min(min(end, (item_strip + kStripsAtOnce) * tokens_) - item, kAtOnce);
      const auto each = [&](auto visit, bool even_past_the_end = false) {
        uint32_t strip = item_strip, token = item - item_strip * tokens_;
#pragma unroll
        for (int i = 0; i < kAtOnce && (i < count || even_past_the_end); ++i) {
          visit(i, strip, token);
          if (++token == tokens_) token = 0, ++strip;
        }
      };
      // Values that are set only on some paths would hold their registers through the whole kernel.
      float4 values[kAtOnce][2] = {}, weights[kStripsAtOnce][2] = {};
#pragma unroll
      for (int i = 0; i < kStripsAtOnce && (item_strip + i) * tokens_ < item + count && norm_weight != nullptr; ++i) {
        const float4* from = norm_weight + vector_of(item_strip + i);
        weights[i][0] = __ldcg(from), weights[i][1] = __ldcg(from + 1);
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

      // With no branches between the items, their reductions overlap.
      if (norm_weight != nullptr) {
        each(
            [&](int i, uint32_t strip, uint32_t token) {
              const float own =
                  wanted_vector(strip) < vectors ? sum_of_squares(values[i][0]) + sum_of_squares(values[i][1]) : 0.0f;
              const float squares = warp_reduce(own, Sum{});
              if (i < count) floats(area_.squares)[token * area_.token_strips + strip] = squares;
#pragma unroll
              for (int half = 0; half < 2; ++half) {
                values[i][half] = values[i][half] * (kOneToken || strip == item_strip ? weights[kOneToken ? i : 0][half]
                                                                                      : weights[1][half]);
              }
            },
            !kOneToken);
      }
      each(
          [&](int i, uint32_t strip, uint32_t token) {
            const float largest = fmaxf(largest_magnitude(values[i][0]), largest_magnitude(values[i][1]));
            const HalfRange range(__int_as_float(__reduce_max_sync(kAllLanes, __float_as_int(largest))));
            const uint4 packed = range.pack(values[i][0], values[i][1]);
            if (i < count)
              *reinterpret_cast<uint4*>(halves + token * area_.token_bytes + strip * (2 * kStripColumns)) = packed;
            if (i < count) floats(0)[strip * kChainTokens + token] = range.down;
          },
          !kOneToken);
    }
  }

  SKERRY_DEVICE float squares_of(int token) const {
    const auto* squares = reinterpret_cast<const float4*>(floats(area_.squares) + token * area_.token_strips);
    const int count = strips();
    float4 sum{};
#pragma unroll 4
    for (int i = 0; i < count; i += 4) {
      const float4 four = squares[i / 4];
      sum = sum +
            float4{four.x, i + 1 < count ? four.y : 0.0f, i + 2 < count ? four.z : 0.0f, i + 3 < count ? four.w : 0.0f};
    }
    return (sum.x + sum.y) + (sum.z + sum.w);
  }

  // Rows 2g and 2g + 1 of the segment's tile, times tokens 2t and 2t + 1.
  SKERRY_DEVICE float4 multiply(const Batch& batch, const Segment& segment) {
    const PackedMatrix& matrix = m_.outputs.parts[batch.part_of(segment.row)].weights;
    const float gain = matrix.gain, ungain = fast_reciprocal(gain);
    const int piece_units = m_.parts[batch.part].piece_units;
    float4 sums{};
    visit_format_on_device(matrix.type,
                           [&]<class Format>(Format) { sums = multiply_units<Format>(segment, piece_units, gain); });
    return sums * ungain;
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

  SKERRY_DEVICE void keep(float4 sums, int row) const {
    const int token = lane_ % 4 * 2;
    if (token < tokens_) reinterpret_cast<float2*>(sums_of(worker_.index + row, token))[lane_ / 4] = {sums.x, sums.z};
    if (token + 1 < tokens_)
      reinterpret_cast<float2*>(sums_of(worker_.index + row, token + 1))[lane_ / 4] = {sums.y, sums.w};
  }

  // A thread finishes adjacent rows of one token: so many that the threads cover any batch at once.
  using Rows = std::conditional_t<kOneToken, float, float4>;
  static constexpr int kRows = sizeof(Rows) / sizeof(float);

  // Its part of a batch's output, which it works out before the activations have come.
  struct Outputs {
    int tile, token;  // past the last where there is none
    int index;        // in the part's output, or -1 past its last row
    int slots[2][2];  // the first and last of the rows' sums, and of those that their gate multiplies
    Rows bias[2], residual;
  };

  static SKERRY_DEVICE const Rows* rows_at(const float* values) { return reinterpret_cast<const Rows*>(values); }
  static SKERRY_DEVICE int row_in_tile() { return threadIdx.x * kRows % kTileRows; }

  SKERRY_DEVICE Outputs outputs_of(const Batch& batch) const {
    const int pair = threadIdx.x * kRows / kTileRows,
              token = kOneToken ? (pair < batch.tiles ? 0 : 1) : pair / Divisor::of(batch.tiles);
    Outputs o{pair - token * batch.tiles, token};
    if (token >= tokens_) return o;
    const MatmulPart& part = m_.outputs.parts[batch.part];
    const int row = (batch.first_tile + o.tile) * kTileRows + row_in_tile();
    o.index = row < part.weights.rows ? token * part.weights.rows + row : -1;
    if (m_.outputs.residual != nullptr && o.index >= 0) o.residual = __ldcg(rows_at(m_.outputs.residual + o.index));
    return o;
  }

  SKERRY_DEVICE void find_terms(const Batch& batch, Outputs& o) const {
    if (o.token >= tokens_) return;
    const int row = (batch.first_tile + o.tile) * kTileRows + row_in_tile();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (i == 1 && batch.rows == batch.tiles) break;
      const int own = o.tile + i * batch.tiles, first = own * batch.row_units.value;
      o.slots[i][0] = own + batch.worker_of(first);
      o.slots[i][1] = own + batch.worker_of(first + batch.row_units.value - 1);
      if (const float* bias = m_.outputs.parts[batch.part + i].bias; bias != nullptr && o.index >= 0)
        o.bias[i] = __ldcg(rows_at(bias + row));
    }
  }

  struct Sums {
    Rows products[2];
    float squares;
  };

  SKERRY_DEVICE Sums join_workers(const Outputs& o, bool gated) const {
    constexpr int kAtOnce = 4;
    Sums sums{.squares = m_.input.norm_weight != nullptr ? squares_of(o.token) : 0.0f};
#pragma unroll
    for (int i = 0; i < 2 && (i == 0 || gated); ++i) {
#pragma unroll 1
      for (int slot = o.slots[i][0]; slot <= o.slots[i][1]; slot += kAtOnce) {
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j) {
          sums.products[i] =
              sums.products[i] +
              (slot + j <= o.slots[i][1] ? *rows_at(sums_of(slot + j, o.token) + row_in_tile()) : Rows{});
        }
      }
    }
    return sums;
  }

  // The team's blocks exchange their sums, and each finishes some of them. False where that is not this one.
  SKERRY_DEVICE bool join_chunks(const Batch& batch, const Outputs& o, bool gated, Sums& sums) const {
    constexpr int kAtOnce = 4;
    const int chunks = m_.chunks.value, size = m_.partial_size, second = tokens_ * kTileRows,
              squares = size - kChainTokens;
    const int own = (m_.parts[batch.part].tiles_before + batch.first_tile + o.tile) * (gated ? 2 : 1) * second +
                    o.token * kTileRows + row_in_tile();
    const Sender sender(m_.partials, worker_.runs);
    sender.send(batches_.chunk() * size + own, sums.products[0]);
    if (gated) sender.send(batches_.chunk() * size + own + second, sums.products[1]);
    for (int token = o.token; token < kChainTokens && own == o.token * kTileRows; token += tokens_)
      sender.send(batches_.chunk() * size + squares + token, sums.squares);
    if (worker_.index - worker_.index / m_.chunks * chunks != batches_.chunk()) return false;

    Receiver receiver(m_.partials, worker_.runs);
    const bool normed = m_.input.norm_weight != nullptr;
    sums = {};
#pragma unroll 1
    for (int first = 0; first < chunks; first += kAtOnce) {
      Sums more[kAtOnce] = {};
      do {
#pragma unroll
        for (int c = 0; c < kAtOnce; ++c) {
          const float* from = m_.partials.values + min(first + c, chunks - 1) * size;
          more[c].products[0] = load_relaxed(rows_at(from + own));
          if (gated) more[c].products[1] = load_relaxed(rows_at(from + own + second));
          if (normed) more[c].squares = load_relaxed(from + squares + o.token);
        }
#pragma unroll
        for (Sums& each : more) {
          each.products[0] = receiver.open(each.products[0]);
          if (gated) each.products[1] = receiver.open(each.products[1]);
          if (normed) each.squares = receiver.open(each.squares);
        }
      } while (receiver.is_stale());
#pragma unroll
      for (int c = 0; c < kAtOnce && first + c < chunks; ++c) {
        sums = {{sums.products[0] + more[c].products[0], sums.products[1] + more[c].products[1]},
                sums.squares + more[c].squares};
      }
    }
    return true;
  }

  SKERRY_DEVICE void finish(const Batch& batch, const Outputs& o) const {
    if (o.token >= tokens_) return;
    const bool gated = batch.rows != batch.tiles;
    Sums sums = join_workers(o, gated);
    if ((m_.chunks.value > 1 && !join_chunks(batch, o, gated, sums)) || o.index < 0) return;

    const float norm = m_.input.norm_factor(sums.squares);
    Rows result = sums.products[0] * norm + o.bias[0] + o.residual;
    if (gated)
      m_.outputs.visit_gate([&](auto gate) { result = apply(gate, result) * (sums.products[1] * norm + o.bias[1]); });
    Sender(step_.sent, worker_.runs).send(m_.parts[batch.part].first_sent + o.index, result);
    __stcg(reinterpret_cast<Rows*>(m_.outputs.parts[batch.part].out + o.index), result);
  }

  const ChainStep& step_;
  const Matvec& m_;
  const MatvecArea area_;
  const int tokens_;
  const uint32_t lane_ = lane_index();
  Worker& worker_;
  Batches batches_{m_};
};

}  // namespace skerry::cuda
