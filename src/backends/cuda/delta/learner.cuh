// The rule as it is written, a token at a time, with one head's state in registers.
#pragma once

#include "backends/cuda/delta/problem.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace skerry::cuda {

struct alignas(16) LearnerShared {
  float q[kDeltaSize], k[kDeltaSize], v[kDeltaSize], y[kDeltaSize];
};

// What an earlier step may still be writing cannot be read yet, but kThreads threads can bring it into L2.
template <int kThreads>
SKERRY_DEVICE void prefetch_head(const DeltaNet& p, const TokenRun& run, int head, int thread) {
  constexpr int kLine = 32;  // floats
  for (int i = thread * kLine; i < p.size * p.n; i += kThreads * kLine) prefetch_to_l2(p.state(run.from, head) + i);
  for (int i = (head * kThreads + thread) * kLine; i < p.taps * p.channels; i += p.heads * kThreads * kLine) {
    prefetch_to_l2(p.past(run.from, 0) + i);
    prefetch_to_l2(p.weights + i);
  }
}

// The block's first kThreads threads make every call together. Nothing here depends on the launch, so that a larger
// kernel can load the state early, and take each token's values from wherever it has them.
template <int kThreads>
class HeadLearner {
 public:
  // What one thread needs of a token.
  struct Token {
    float x;     // at channel(), unless that is negative
    float gate;  // at element threadIdx.x of the head, if there is one
    float decay, beta;
  };

  // Reads only weights, the state and the history.
  SKERRY_DEVICE HeadLearner(const DeltaNet& p, const TokenRun& run, int head, LearnerShared& shared)
      : p_(p), run_(run), head_(head), shared_(shared) {
    const float* state = p.state(run.from, head);
    for_each_vector(
        [&](float4& vector, int at) { vector = at >= 0 && run.position > 0 ? load_vector(state + at) : float4{}; });
    const int part = threadIdx.x / kDeltaSize, element = threadIdx.x % kDeltaSize, keys = p.key_heads * p.n;
    const int first = part == 2 ? 2 * keys + head * p.size : part * keys + head % p.key_heads * p.n;
    channel_ = part > 2 || element >= (part == 2 ? p.size : p.n) ? -1 : first + element;
#pragma unroll
    for (int age = 0; age < kDeltaTaps; ++age) {
      const float* row = age > 0 ? p.input(run, -age) : nullptr;
      taps_[age] = channel_ < 0 ? 0 : p.tap(channel_, age);
      recent_[age] = channel_ < 0 || row == nullptr ? 0 : row[channel_];
    }
    norm_ = threadIdx.x < p.size ? p.norm[threadIdx.x] : 0;
    rate_ = p.rates[head];
    decay_bias_ = p.decay_bias[head];
  }

  SKERRY_DEVICE int channel() const { return channel_; }

  // A thread reads some other value where it needs none, so that all of them come from the step's inputs.
  template <class Load>
  SKERRY_DEVICE Token read(int token, Load load) const {
    const float* decay = p_.decay[token] + head_;
    const bool gated = p_.gate.data != nullptr && threadIdx.x < p_.size;
    return {load(p_.x[token] + max(channel_, 0)), load(gated ? p_.gate[token] + head_ * p_.size + threadIdx.x : decay),
            load(decay), load(p_.beta[token] + head_)};
  }
  SKERRY_DEVICE Token read(int token) const {
    return read(token, [](const float* at) { return *at; });
  }

  // Gives element threadIdx.x of the head's output, if there is one.
  SKERRY_DEVICE float learn(const Token& token) {
    convolve(channel_ < 0 ? 0 : token.x);
    const float decay = expf(portable::delta_log_decay(token.decay, decay_bias_, rate_));
    const float beta = portable::Sigmoid{}(token.beta);
    const float gain = norm_ * (p_.gate.data == nullptr ? 1 : portable::Silu{}(token.gate));
    sync_first<kThreads>();
    apply_rule(decay, beta);
    sync_first<kThreads>();
    if (threadIdx.x >= kDeltaSize) return 0;
    const float squares = warp_reduce(sum_of_squares(load_vector(shared_.y + 4 * lane_index())), Sum{});
    return shared_.y[threadIdx.x] * portable::delta_inverse_rms(squares, p_.size, p_.epsilon) * gain;
  }

  SKERRY_DEVICE void store_state() {
    float* state = p_.state(run_.to, head_);
    for_each_vector([&](const float4& vector, int at) {
      if (at >= 0) store_vector(state + at, vector);
    });
  }

  // Only after a run of one token, whose row of the history no head reads.
  SKERRY_DEVICE void store_history() const {
    if (channel_ < 0 || (threadIdx.x < 2 * kDeltaSize && head_ >= p_.key_heads)) return;
#pragma unroll
    for (int age = 0; age + 1 < kDeltaTaps; ++age) {
      const bool stale = age == 0 || (run_.from != run_.to && age < p_.taps && age <= run_.position);
      if (stale) p_.past(run_.to, run_.position - age)[channel_] = recent_[age + 1];
    }
  }

 private:
  // Eight lanes share a row of the state, so that each of their loads is a whole line of the cache.
  static constexpr int kRowLanes = 8, kVectors = kDeltaSize / (4 * kRowLanes), kRowsAtOnce = kThreads / kRowLanes;
  static constexpr int kRows = (kDeltaSize + kRowsAtOnce - 1) / kRowsAtOnce;
  static_assert(kThreads >= 3 * kDeltaSize && kThreads % kWarpSize == 0);

  static SKERRY_DEVICE int row_of(int i) { return threadIdx.x / kRowLanes + i * kRowsAtOnce; }
  static SKERRY_DEVICE int column_of(int j) { return 4 * (threadIdx.x % kRowLanes + j * kRowLanes); }
  static SKERRY_DEVICE float across_row(float4 v) { return warp_reduce<kRowLanes>(v.x + v.y + (v.z + v.w), Sum{}); }

  // visit(vector, its place in the state, or -1)
  template <class Visit>
  SKERRY_DEVICE void for_each_vector(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kVectors; ++j) {
        visit(state_[i][j], row_of(i) < p_.size && column_of(j) < p_.n ? row_of(i) * p_.n + column_of(j) : -1);
      }
    }
  }

  SKERRY_DEVICE void convolve(float x) {
    recent_[0] = x;
    float sum = 0;
#pragma unroll
    for (int age = kDeltaTaps - 1; age >= 0; --age) {
      if (age < p_.taps) sum += taps_[age] * recent_[age];
      if (age > 0) recent_[age] = recent_[age - 1];
    }
    if (threadIdx.x < 3 * kDeltaSize) reinterpret_cast<float*>(&shared_)[threadIdx.x] = portable::Silu{}(sum);
  }

  // The old state is asked for k and for q at once, and y follows from both. So no sum waits for another.
  SKERRY_DEVICE void apply_rule(float decay, float beta) {
    float4 k[kVectors], recalled[kRows] = {}, asked[kRows] = {}, kk{}, qq{}, kq{};
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      const float4 q = load_vector(shared_.q + column_of(j));
      k[j] = load_vector(shared_.k + column_of(j));
      kk = kk + k[j] * k[j], qq = qq + q * q, kq = kq + k[j] * q;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        recalled[i] = recalled[i] + state_[i][j] * k[j];
        asked[i] = asked[i] + state_[i][j] * q;
      }
    }
    const float k_scale = portable::delta_inverse_length(across_row(kk), p_.epsilon);
    const float q_scale = portable::delta_inverse_length(across_row(qq), p_.epsilon) * rsqrtf(p_.n);
    const float overlap = across_row(kq) * q_scale;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = row_of(i);
      const float v = row < kDeltaSize ? shared_.v[row] : 0;
      const float change = beta * (v - decay * k_scale * across_row(recalled[i])) * k_scale;
      // An infinite change gives NaN, as it would by way of the state. An infinity would norm its neighbours to 0.
      const float y = fmaf(change, 0, decay * q_scale * across_row(asked[i]) + change * overlap);
      if (row < kDeltaSize && threadIdx.x % kRowLanes == 0) shared_.y[row] = y;
#pragma unroll
      for (int j = 0; j < kVectors; ++j) state_[i][j] = state_[i][j] * decay + k[j] * change;
    }
  }

  const DeltaNet& p_;
  const TokenRun run_;
  const int head_;
  LearnerShared& shared_;
  int channel_;
  float taps_[kDeltaTaps], recent_[kDeltaTaps];  // by age
  float norm_, rate_, decay_bias_;
  float4 state_[kRows][kVectors];
};

}  // namespace skerry::cuda
