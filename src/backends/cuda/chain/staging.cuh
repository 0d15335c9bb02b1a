// A block's chunk of a matmul's activations, in shared memory as f16 in the order of packed_layout.h, or as integers.
#pragma once

#include "backends/cuda/chain/integer_product.cuh"
#include "backends/cuda/chain/shares.cuh"

namespace skerry::cuda {

template <int kTokens, bool kRich>
class Staging {
 public:
  static constexpr bool kOneToken = kTokens == 1;
  static constexpr int kStripColumns = MatvecArea::kStripColumns;

  SKERRY_DEVICE Staging(const Matvec& m, int chunk, const Worker& worker)
      : m_(m), area_(m.area), chunk_(chunk), tokens_(kOneToken ? 1 : m.input.tokens), worker_(worker) {}

  // The workers call this together. A warp takes a few items at once, each of which is one token's strip.
  SKERRY_DEVICE void fill(const Mailbox& mailbox, int experts_token, bool as_integers) const {
    constexpr int kAtOnce = kOneToken ? 4 : 5, kStripsAtOnce = kOneToken ? 4 : 2, kTogether = kOneToken ? 2 : kAtOnce;
    const uint32_t vectors = m_.input.columns / 4u,
                   first_strip = chunk_ * (m_.chunk_columns / static_cast<uint32_t>(kStripColumns));
    const uint32_t items = strips() * tokens_;
    const uint32_t twins = kOneToken || !kHasBulkCopy ? 0 : m_.twins;
    const uint32_t own = (blockIdx.x & twins) * kWorkers + worker_.index;
    const uint32_t first = items * own / kWorkers >> twins, end = items * (own + 1) / kWorkers >> twins;
    if (twins != 0 && threadIdx.x == 0) invite_twin(blockIdx.x % 2 == 0 ? items - items / 2 : items / 2);
    const ChosenExperts& e = m_.experts;
    const bool mixed = kRich && e.kind == ChosenExperts::Kind::mixed;
    const auto* x = reinterpret_cast<const float4*>(m_.input.x + experts_token * e.token_columns);
    const auto* norm_weight = reinterpret_cast<const float4*>(m_.input.norm_weight);
    // Each load takes whole sectors: one vector of each of a strip's two spans. Lanes past the row's end read its last
    // values again, which meet weights of zero.
    const auto wanted_vector = [&](uint32_t strip, int span) {
      return (first_strip + strip) * (kStripColumns / 4) + span * kWarpSize + lane_;
    };
    const auto vector_of = [&](uint32_t strip, int span) { return min(wanted_vector(strip, span), vectors - 1); };
    const auto choice_of = [&](uint32_t vector) { return static_cast<int>(vector) / e.padded_vectors; };
    const auto source_of = [&](uint32_t vector) -> uint32_t {
      if (!mixed) return vector;
      const int choice = choice_of(vector);
      return choice * e.vectors + min(vector - choice * e.padded_vectors.value, e.vectors - 1);
    };
    unsigned char* halves = ChainShared::area() + area_.halves + (lane_ / 2 % 4 * 4 + lane_ / 8) * 16 + lane_ % 2 * 8;
    const Receiver receiver(mailbox, worker_.runs);

#pragma unroll 1
    for (uint32_t item = first, count = 0; item < end; item += count) {
      const uint32_t item_strip = kOneToken ? item : static_cast<int>(item) / Divisor::of(tokens_);
      count = min(min(end, (item_strip + kStripsAtOnce) * tokens_) - item, kAtOnce);
      // Items that go together have no branch between them, so their reductions overlap. They may be past the end.
      const auto each = [&](auto visit, int together = 1) {
        uint32_t strip = item_strip, token = item - item_strip * tokens_;
#pragma unroll
        for (int i = 0; i < kAtOnce && (i < together || i / together * together < count); ++i) {
          visit(i, strip, token);
          if (++token == tokens_) token = 0, ++strip;
        }
      };
      // Values that are set only on some paths would hold their registers through the whole kernel.
      float4 values[kAtOnce][2] = {}, weights[kStripsAtOnce][2] = {};
#pragma unroll
      for (int i = 0; i < kStripsAtOnce && (item_strip + i) * tokens_ < item + count && norm_weight != nullptr; ++i) {
        for (int span = 0; span < 2; ++span) weights[i][span] = __ldcg(norm_weight + vector_of(item_strip + i, span));
      }
      // Asking again only for what has not come leaves L2 to the blocks that are still at work.
      uint32_t sources[kAtOnce][2] = {};
      each([&](int i, uint32_t strip, uint32_t token) {
#pragma unroll
        for (int span = 0; span < 2; ++span) {
          sources[i][span] = token * vectors + source_of(vector_of(strip, span));
          values[i][span] = load_relaxed(x + sources[i][span]);
        }
      });
      for (bool waiting = true; waiting;) {
        uint32_t stale = 0;
        each([&](int i, uint32_t, uint32_t) {
          stale |= (receiver.is_stale(values[i][0]) | receiver.is_stale(values[i][1]) << 1) << 2 * i;
        });
        waiting = __any_sync(kAllLanes, stale != 0);
#pragma unroll
        for (int i = 0; i < 2 * kAtOnce && waiting; ++i)
          load_relaxed_if((stale >> i & 1) != 0, x + sources[i / 2][i % 2], values[i / 2][i % 2]);
      }
      each([&](int i, uint32_t strip, uint32_t) {
#pragma unroll
        for (int span = 0; span < 2; ++span) {
          values[i][span] = receiver.untagged(values[i][span]);
          if (mixed) values[i][span] = values[i][span] * ChainShared::get().shares[choice_of(vector_of(strip, span))];
        }
      });

      if (norm_weight != nullptr) {
        each(
            [&](int i, uint32_t strip, uint32_t token) {
              const auto squares_in = [&](int span) {
                return wanted_vector(strip, span) < vectors ? sum_of_squares(values[i][span]) : 0.0f;
              };
              const float sum = warp_reduce(squares_in(0) + squares_in(1), Sum{});
              if (i < count) squares(token)[strip] = sum;
#pragma unroll
              for (int half = 0; half < 2; ++half) {
                values[i][half] = values[i][half] * (kOneToken || strip == item_strip ? weights[kOneToken ? i : 0][half]
                                                                                      : weights[1][half]);
              }
            },
            kTogether);
      }
      if (as_integers) {
        each([&](int i, uint32_t strip, uint32_t) { integers(area_).put_if(i < count, 2 * strip, values[i]); },
             kTogether);
        continue;
      }
      each(
          [&](int i, uint32_t strip, uint32_t token) {
            const float largest = fmaxf(largest_magnitude(values[i][0]), largest_magnitude(values[i][1]));
            const HalfRange range(__int_as_float(__reduce_max_sync(kAllLanes, __float_as_int(largest))));
            const uint4 packed = range.pack(values[i][0], values[i][1]);
            unsigned char* to = halves + token * area_.token_bytes + strip * (2 * kStripColumns);
            if (i < count) *reinterpret_cast<uint2*>(to) = {packed.x, packed.y};
            if (i < count) *reinterpret_cast<uint2*>(to + 2 * kSpanColumns) = {packed.z, packed.w};
            if (i < count) factors(strip)[token] = range.down;
          },
          kTogether);
    }
    if (twins != 0) swap_with_twin(first, end);
  }

  static SKERRY_DEVICE IntegerActivations integers(const MatvecArea& area) {
    return {ChainShared::area() + area.halves, reinterpret_cast<IntegerActivations::Term*>(ChainShared::area())};
  }

  // Undo each token's scaling in a strip.
  static SKERRY_DEVICE float* factors(uint32_t strip) { return ChainShared::floats(0) + strip * kTokenSlots; }

  SKERRY_DEVICE float squares_of(int token) const {
    const auto* fours = reinterpret_cast<const float4*>(squares(token));
    const int count = strips();
    float4 sum{};
#pragma unroll 4
    for (int i = 0; i < count; i += 4) {
      const float4 four = fours[i / 4];
      sum = sum +
            float4{four.x, i + 1 < count ? four.y : 0.0f, i + 2 < count ? four.z : 0.0f, i + 3 < count ? four.w : 0.0f};
    }
    return (sum.x + sum.y) + (sum.z + sum.w);
  }

 private:
  SKERRY_DEVICE uint32_t floats_of_an_item() const { return m_.input.norm_weight != nullptr ? 2 : 1; }

  // Tells the twin that this block's area is free for its items.
  SKERRY_DEVICE void invite_twin(uint32_t items) const {
    ChainShared::get().twin_staged.arrive_expecting(items * (2 * kStripColumns + floats_of_an_item() * sizeof(float)));
    ChainShared::get().twin_ready.arrive_in_block_if(true, ~blockIdx.x & 1);
  }

  // A warp with nothing to give must not wait to be invited: the twin may be a step further already.
  SKERRY_DEVICE void swap_with_twin(uint32_t first, uint32_t end) const {
    ChainShared& shared = ChainShared::get();
    if (first < end) shared.twin_ready.wait(shared.twins_parity);
    __syncwarp();
    uint32_t strip = static_cast<int>(first) / Divisor::of(tokens_), token = first - strip * tokens_;
#pragma unroll 1
    for (uint32_t item = first; item < end; ++item) {
      unsigned char* halves = ChainShared::area() + area_.halves + token * area_.token_bytes;
      shared.twin_staged.copy_to_twin(reinterpret_cast<uint4*>(halves + strip * (2 * kStripColumns)) + lane_);
      if (lane_ < floats_of_an_item())
        shared.twin_staged.copy_to_twin(lane_ == 0 ? factors(strip) + token : squares(token) + strip);
      if (++token == tokens_) token = 0, ++strip;
    }
    shared.twin_staged.wait(shared.twins_parity);
  }

  SKERRY_DEVICE float* squares(uint32_t token) const {
    return ChainShared::floats(area_.squares) + token * area_.token_strips;
  }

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
