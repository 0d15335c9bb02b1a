// From the workers' sums to a batch's outputs.
#pragma once

#include "backends/cuda/chain/staging.cuh"

namespace skerry::cuda {

// A thread finishes adjacent rows of one token: so many that the threads cover a batch at once. It is made before the
// activations have come, so that little is left to do after the products.
template <int kTokens, bool kRich>
class Finisher {
 public:
  SKERRY_DEVICE Finisher(const Matvec& m, const Batch& batch)
      : m_(m), batch_(batch), tokens_(kOneToken ? 1 : m.input.tokens) {
    const int pair = threadIdx.x * kRows / kTileRows;
    token_ = kOneToken ? (pair < batch.tiles ? 0 : 1) : pair / Divisor::of(batch.tiles);
    tile_ = pair - token_ * batch.tiles;
    const int rows = m.outputs.parts[batch.part].weights.rows;
    index_ = token_ < tokens_ && row() < rows ? token_ * rows + row() : -1;
    if (m.outputs.residual != nullptr && index_ >= 0) residual_ = __ldcg(rows_at(m.outputs.residual + index_));
  }

  SKERRY_DEVICE void find_terms() {
#pragma unroll
    for (int i = 0; i < 2 && token_ < tokens_ && (i == 0 || gated()); ++i) {
      const int own = tile_ + i * batch_.tiles, first = own * batch_.row_units.value;
      slots_[i][0] = own + batch_.worker_of(first);
      slots_[i][1] = own + batch_.worker_of(first + batch_.row_units.value - 1);
      const float* bias = m_.outputs.parts[batch_.part + i].bias;
      if (bias != nullptr && index_ >= 0) bias_[i] = __ldcg(rows_at(bias + row()));
      if (kRich && m_.experts.bias[i] != nullptr && index_ >= 0) bias_[i] = chosen_bias(m_.experts.bias[i]);
    }
  }

  // Where a worker leaves its sums for one row of units.
  SKERRY_DEVICE float* sums_of(int slot, int token) const {
    return ChainShared::floats(m_.area.sums) + (slot * tokens_ + token) * kTileRows;
  }

  SKERRY_DEVICE void finish(const Staging<kTokens, kRich>& staging, int chunk, const Worker& worker,
                            const Mailbox& mailbox) const {
    if (token_ >= tokens_) return;
    Sums sums{{join_workers(0), gated() ? join_workers(1) : Rows{}}, normed() ? staging.squares_of(token_) : 0.0f};
    if ((m_.chunks.value > 1 && !join_chunks(chunk, worker, sums)) || index_ < 0) return;

    const float norm = m_.input.norm_factor(sums.squares);
    Rows result = sums.products[0] * norm + bias_[0] + residual_;
    if (gated())
      m_.outputs.visit_gate<kRich>(
          [&](auto gate) { result = apply(gate, result, sums.products[1] * norm + bias_[1]); });
    Sender(mailbox, worker.runs).send(m_.parts[batch_.part].first_sent + index_, result);
    __stcg(reinterpret_cast<Rows*>(m_.outputs.parts[batch_.part].out + index_), result);
  }

 private:
  static constexpr bool kOneToken = kTokens == 1;
  using Rows = std::conditional_t<kOneToken, float, float4>;
  static constexpr int kRows = sizeof(Rows) / sizeof(float), kAtOnce = 4;

  struct Sums {
    Rows products[2];  // the second for a gate
    float squares;
  };

  static SKERRY_DEVICE const Rows* rows_at(const float* values) { return reinterpret_cast<const Rows*>(values); }
  static SKERRY_DEVICE int row_in_tile() { return threadIdx.x * kRows % kTileRows; }
  SKERRY_DEVICE int row() const { return (batch_.first_tile + tile_) * kTileRows + row_in_tile(); }
  SKERRY_DEVICE bool gated() const { return batch_.rows != batch_.tiles; }
  SKERRY_DEVICE bool normed() const { return m_.input.norm_weight != nullptr; }

  SKERRY_DEVICE Rows chosen_bias(const float* biases) const {
    const ChosenExperts& e = m_.experts;
    const Chosen* chosen = wait_for_choices(e);
    const int tile = batch_.first_tile + tile_ - batch_.token * e.token_tiles;
    const auto bias_of = [&](int choice, int own_tile) {
      return __ldcg(rows_at(biases + (chosen[choice].expert * e.expert_tiles + own_tile) * kTileRows + row_in_tile()));
    };
    if (e.kind == ChosenExperts::Kind::stacked)
      return bias_of(tile / e.extent, tile - tile / e.extent * e.extent.value);
    Rows sum{};
#pragma unroll 4
    for (int choice = 0; choice < e.used; ++choice)
      sum = sum + bias_of(choice, tile) * ChainShared::get().shares[choice];
    return sum;
  }

  SKERRY_DEVICE Rows join_workers(int matrix) const {
    Rows sum{};
#pragma unroll 1
    for (int slot = slots_[matrix][0]; slot <= slots_[matrix][1]; slot += kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        sum = sum + (slot + i <= slots_[matrix][1] ? *rows_at(sums_of(slot + i, token_) + row_in_tile()) : Rows{});
    }
    return sum;
  }

  // The team's blocks exchange their sums, and each finishes some of them. False where that is not this one.
  SKERRY_DEVICE bool join_chunks(int chunk, const Worker& worker, Sums& sums) const {
    const int chunks = m_.chunks.value, size = m_.partial_size, second = tokens_ * kTileRows,
              squares = size - kTokenSlots;
    const int tile = m_.parts[batch_.part].tiles_before + batch_.first_tile + tile_;
    const int own = tile * (gated() ? 2 : 1) * second + token_ * kTileRows + row_in_tile();
    const Sender sender(m_.partials, worker.runs);
    sender.send(chunk * size + own, sums.products[0]);
    if (gated()) sender.send(chunk * size + own + second, sums.products[1]);
    for (int token = token_; token < kTokenSlots && tile == 0 && row_in_tile() == 0; token += tokens_)
      sender.send(chunk * size + squares + token, sums.squares);
    if (worker.index - worker.index / m_.chunks * chunks != chunk) return false;

    Receiver receiver(m_.partials, worker.runs);
    sums = {};
#pragma unroll 1
    for (int first = 0; first < chunks; first += kAtOnce) {
      Sums more[kAtOnce] = {};
      do {
#pragma unroll
        for (int c = 0; c < kAtOnce; ++c) {
          const float* from = m_.partials.values + min(first + c, chunks - 1) * size;
          more[c].products[0] = load_relaxed(rows_at(from + own));
          if (gated()) more[c].products[1] = load_relaxed(rows_at(from + own + second));
          if (normed()) more[c].squares = load_relaxed(from + squares + token_);
        }
#pragma unroll
        for (Sums& each : more) {
          each.products[0] = receiver.open(each.products[0]);
          if (gated()) each.products[1] = receiver.open(each.products[1]);
          if (normed()) each.squares = receiver.open(each.squares);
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

  const Matvec& m_;
  const Batch& batch_;
  const int tokens_;
  int tile_, token_;      // the token is past the last for a thread with nothing to do
  int index_;             // in the part's output, or -1 where there is none
  int slots_[2][2] = {};  // the first and last of each matrix's sums
  Rows bias_[2] = {}, residual_ = {};
};

}  // namespace skerry::cuda
