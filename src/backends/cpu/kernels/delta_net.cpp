// A few tokens work on the state where it lies, since reading it is their whole cost. More tokens turn it first, so
// that its rows lie across a vector's lanes and no sum has to be taken along one.
#include <algorithm>

#include "backends/cpu/kernels/delta_head.h"
#include "backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/delta_net.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBlock = DeltaHead::kBlock, kQ = 0, kK = 1, kV = 2;

struct Gates {
  float decay[kBlock], beta[kBlock];
};

HWY_INLINE int width_of(const DeltaHead& head, int part) { return part == kV ? head.size : head.n; }

// The latest tap first.
void gather_taps(DeltaHead& head) {
  for (int part = 0; part < 3; ++part) {
    const float* weights = head.weights + head.channels[part] * head.taps;
    for (int age = 0; age < head.taps; ++age) {
      for (int i = 0; i < width_of(head, part); ++i) head.by_tap[age][part][i] = weights[(i + 1) * head.taps - 1 - age];
    }
  }
}

HWY_FLATTEN void convolve(DeltaHead& head, int64_t token, int part, float* out) {
  const float* rows[DeltaHead::kTaps];
  int ages = 0;
  for (; ages < head.taps; ++ages) {
    const float* row = token >= ages ? head.x[token - ages] : head.past[ages - token - 1];
    if (row == nullptr) break;
    rows[ages] = row + head.channels[part];
  }
  Floats squares = hn::Zero(df);
  for (int i = 0; i < width_of(head, part); i += kLanes) {
    Floats sum = hn::Zero(df);
    for (int age = 0; age < ages; ++age) {
      sum = hn::MulAdd(hn::LoadU(df, rows[age] + i), hn::Load(df, head.by_tap[age][part] + i), sum);
    }
    const Floats value = portable::Silu{}(Simd(sum)).v;
    squares = hn::MulAdd(value, value, squares);
    hn::Store(value, df, out + i);
  }
  if (part == kV) return;
  const float length = part == kQ ? 1 / std::sqrt(static_cast<float>(head.n)) : 1;
  const Floats factor = hn::Set(df, length * portable::delta_inverse_length(hn::ReduceSum(df, squares), head.epsilon));
  for (int i = 0; i < head.n; i += kLanes) hn::Store(hn::Load(df, out + i) * factor, df, out + i);
}

HWY_FLATTEN void finish(const DeltaHead& head, int64_t token, const float* y) {
  Floats squares = hn::Zero(df);
  for (int i = 0; i < head.size; i += kLanes) squares = hn::MulAdd(hn::Load(df, y + i), hn::Load(df, y + i), squares);
  const Floats factor = hn::Set(df, portable::delta_inverse_rms(hn::ReduceSum(df, squares), head.size, head.epsilon));
  for (int i = 0; i < head.size; i += kLanes) {
    Floats value = hn::Load(df, y + i) * factor * hn::LoadU(df, head.norm + i);
    if (head.gate.first != nullptr) value = value * portable::Silu{}(Simd(hn::LoadU(df, head.gate[token] + i))).v;
    hn::StoreU(value, df, head.out + token * head.out_stride + i);
  }
}

void learn_by_rows(DeltaHead& head, int count, const Gates& gates, const float* from) {
  for (int row = 0; row < head.size; ++row) {
    const float* before = from + row * head.n;
    float* after = head.to + row * head.n;
    for (int t = 0; t < count; ++t, before = after) {
      const float *q = head.mixed[kQ][t], *k = head.mixed[kK][t];
      Floats recalled = hn::Zero(df), y = hn::Zero(df);
      for (int i = 0; i < head.n; i += kLanes)
        recalled = hn::MulAdd(hn::Load(df, before + i), hn::Load(df, k + i), recalled);
      const Floats decay = hn::Set(df, gates.decay[t]);
      const Floats change = hn::NegMulAdd(decay, hn::SumOfLanes(df, recalled), hn::Set(df, head.mixed[kV][t][row])) *
                            hn::Set(df, gates.beta[t]);
      for (int i = 0; i < head.n; i += kLanes) {
        const Floats state = hn::MulAdd(change, hn::Load(df, k + i), hn::Load(df, before + i) * decay);
        y = hn::MulAdd(state, hn::Load(df, q + i), y);
        hn::Store(state, df, after + i);
      }
      head.y[t][row] = hn::ReduceSum(df, y);
    }
  }
}

// `columns` is [size / lanes, n, lanes]. The pass that learns a token also asks the state for the next one's key.
void learn_by_columns(DeltaHead& head, int count, const Gates& gates) {
  constexpr int kChains = 4;  // of sums, to hide their latency
  const int n = head.n;
  for (int row = 0; row < head.size; row += kLanes) {
    float* HWY_RESTRICT columns = head.columns + row * n;
    Floats recalled = hn::Zero(df);
    for (int i = 0; i < n; ++i) {
      recalled = hn::MulAdd(hn::Load(df, columns + i * kLanes), hn::Set(df, head.mixed[kK][0][i]), recalled);
    }
    for (int t = 0; t < count; ++t) {
      const float *q = head.mixed[kQ][t], *k = head.mixed[kK][t], *next = head.mixed[kK][std::min(t + 1, count - 1)];
      const Floats decay = hn::Set(df, gates.decay[t]);
      const Floats change =
          hn::NegMulAdd(decay, recalled, hn::Load(df, head.mixed[kV][t] + row)) * hn::Set(df, gates.beta[t]);
      Floats y[kChains], asked[kChains];
      SKERRY_UNROLL for (int c = 0; c < kChains; ++c) y[c] = asked[c] = hn::Zero(df);
      for (int first = 0; first < n; first += kChains) {
        SKERRY_UNROLL for (int c = 0; c < kChains; ++c) {
          const int i = first + c;
          const Floats state = hn::MulAdd(change, hn::Set(df, k[i]), hn::Load(df, columns + i * kLanes) * decay);
          y[c] = hn::MulAdd(state, hn::Set(df, q[i]), y[c]);
          asked[c] = hn::MulAdd(state, hn::Set(df, next[i]), asked[c]);
          hn::Store(state, df, columns + i * kLanes);
        }
      }
      recalled = (asked[0] + asked[1]) + (asked[2] + asked[3]);
      hn::Store((y[0] + y[1]) + (y[2] + y[3]), df, head.y[t] + row);
    }
  }
}

// Calls move(place among the rows, place among the columns) for each element of the state.
template <class Move>
HWY_INLINE void turn(const DeltaHead& head, const Move& move) {
  for (int row = 0; row < head.size; ++row) {
    const int first = (row - row % kLanes) * head.n + row % kLanes;
    for (int i = 0; i < head.n; ++i) move(row * head.n + i, first + i * kLanes);
  }
}

void delta_net(DeltaHead& head) {
  const bool turned = head.tokens > kBlock;
  const float* from = head.from;
  if (from == nullptr) from = std::fill_n(head.to, head.size * head.n, 0.0f) - head.size * head.n;
  if (turned) turn(head, [&](int in_rows, int in_columns) { head.columns[in_columns] = from[in_rows]; });
  gather_taps(head);

  for (int64_t first = 0; first < head.tokens; first += kBlock) {
    const int count = static_cast<int>(std::min<int64_t>(kBlock, head.tokens - first));
    Gates gates;
    for (int t = 0; t < count; ++t) {
      gates.decay[t] = std::exp(portable::delta_log_decay(*head.decay[first + t], head.decay_bias, head.rate));
      gates.beta[t] = portable::Sigmoid{}(*head.beta[first + t]);
      for (int part = 0; part < 3; ++part) convolve(head, first + t, part, head.mixed[part][t]);
    }
    turned ? learn_by_columns(head, count, gates) : learn_by_rows(head, count, gates, from);
    for (int t = 0; t < count; ++t) finish(head, first + t, head.y[t]);
  }
  if (turned) turn(head, [&](int in_rows, int in_columns) { head.to[in_rows] = head.columns[in_columns]; });
}

}  // namespace

void add_delta_net(Kernels& kernels) { kernels.delta_net = delta_net; }

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
