// A block's chunk of a matmul's activations, in shared memory as f16 and in the order of packed_layout.h.
#pragma once

#include "backends/cuda/chain/shares.cuh"

namespace skerry::cuda {

template <bool kOneToken, bool kRich>
class Staging {
 public:
  static constexpr int kStripColumns = MatvecArea::kStripColumns;

  SKERRY_DEVICE Staging(const Matvec& m, int chunk, const Worker& worker)
      : m_(m), area_(m.area), chunk_(chunk), tokens_(kOneToken ? 1 : m.input.tokens), worker_(worker) {}

  // The workers call this together. A warp takes a few items at once, each of which is one token's strip.
  SKERRY_DEVICE void fill(const Mailbox& mailbox, int experts_token) const {
    constexpr int kAtOnce = kOneToken ? 4 : 5, kStripsAtOnce = kOneToken ? 4 : 2;
    const uint32_t vectors = m_.input.columns / 4u,
                   first_strip = chunk_ * (m_.chunk_columns / static_cast<uint32_t>(kStripColumns));
    const uint32_t items = strips() * tokens_;
    const uint32_t first = items * worker_.index / kWorkers, end = items * (worker_.index + 1) / kWorkers;
    const ChosenExperts& e = m_.experts;
    const bool mixed = kRich && e.kind == ChosenExperts::Kind::mixed;
    const auto* x = reinterpret_cast<const float4*>(m_.input.x + experts_token * e.token_columns);
    const auto* norm_weight = reinterpret_cast<const float4*>(m_.input.norm_weight);
    // Lanes past the row's end read its last values again, which meet weights of zero.
    const auto wanted_vector = [&](uint32_t strip) { return (first_strip + strip) * (kStripColumns / 4) + 2 * lane_; };
    const auto vector_of = [&](uint32_t strip) { return min(wanted_vector(strip), vectors - 2); };
    const auto choice_of = [&](uint32_t strip) { return static_cast<int>(vector_of(strip)) / e.padded_vectors; };
    const auto source_of = [&](uint32_t strip) -> uint32_t {
      if (!mixed) return vector_of(strip);
      const int choice = choice_of(strip);
      return choice * e.vectors + min(vector_of(strip) - choice * e.padded_vectors.value, e.vectors - 2);
    };
    unsigned char* halves = ChainShared::area() + area_.halves + ((lane_ & 16) + lane_ % 4 * 4 + lane_ / 4 % 4) * 16;
    Receiver receiver(mailbox, worker_.runs);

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
          const float4* from = x + (token * vectors + source_of(strip));
          values[i][0] = load_relaxed(from), values[i][1] = load_relaxed(from + 1);
        });
        each([&](int i, uint32_t, uint32_t) {
          values[i][0] = receiver.open(values[i][0]), values[i][1] = receiver.open(values[i][1]);
        });
      } while (receiver.must_retry());

      if (mixed) {
        each([&](int i, uint32_t strip, uint32_t) {
          const float share = ChainShared::get().shares[choice_of(strip)];
          values[i][0] = values[i][0] * share, values[i][1] = values[i][1] * share;
        });
      }
      // With no branches between the items, their reductions overlap.
      if (norm_weight != nullptr) {
        each(
            [&](int i, uint32_t strip, uint32_t token) {
              const float own =
                  wanted_vector(strip) < vectors ? sum_of_squares(values[i][0]) + sum_of_squares(values[i][1]) : 0.0f;
              const float squares = warp_reduce(own, Sum{});
              if (i < count) ChainShared::floats(area_.squares)[token * area_.token_strips + strip] = squares;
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
            if (i < count) factors(strip)[token] = range.down;
          },
          !kOneToken);
    }
  }

  // Undo each token's scaling in a strip.
  static SKERRY_DEVICE float* factors(uint32_t strip) { return ChainShared::floats(0) + strip * kChainTokens; }

  SKERRY_DEVICE float squares_of(int token) const {
    const auto* squares =
        reinterpret_cast<const float4*>(ChainShared::floats(area_.squares) + token * area_.token_strips);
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

 private:
  SKERRY_DEVICE uint32_t strips() const {
    return divide_up<uint32_t>(min(m_.chunk_columns, m_.input.columns - chunk_ * m_.chunk_columns), kStripColumns);
  }

  const Matvec& m_;
  const MatvecArea& area_;
  const int chunk_, tokens_;
  const uint32_t lane_ = lane_index();
  const Worker& worker_;
};

}  // namespace skerry::cuda
