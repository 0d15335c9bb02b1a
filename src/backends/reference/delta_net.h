// The parts of a delta net, for any number type V, as in elements.h.
#pragma once

#include <vector>

#include "backends/reference/kernels.h"
#include "graph/delta_batch.h"
#include "portable/delta_net.h"

namespace skerry::reference {

// What the rule takes of one token, for one head.
template <class V>
struct DeltaToken {
  std::vector<V> q, k, v;
  V decay, beta;
};

template <class V>
V sum_of_squares(const std::vector<V>& values) {
  V sum(0.0f);
  for (const V& value : values) sum = sum + value * value;
  return sum;
}

// read(operand, element) and x(index within the run, channel) both give a V.
template <class V, class Read, class Input>
DeltaToken<V> prepare_token(const DeltaNetStep& step, const DeltaRun& run, int64_t index, int64_t head,
                            const Read& read, const Input& x) {
  using portable::exp, portable::sqrt;
  const DeltaSizes sizes(step);
  const auto convolve = [&](int64_t first, int64_t count) {
    std::vector<V> values;
    for (int64_t channel = first; channel < first + count; ++channel) {
      V sum(0.0f);
      for (int64_t tap = std::max<int64_t>(0, sizes.taps - 1 - run.position - index); tap < sizes.taps; ++tap) {
        sum = sum + read(step.taps, channel * sizes.taps + tap) * x(index + 1 + tap - sizes.taps, channel);
      }
      values.push_back(portable::Silu{}(sum));
    }
    return values;
  };
  const auto with_length = [&](std::vector<V> values, V length) {
    const V factor = length * portable::delta_inverse_length(sum_of_squares(values), step.norm.epsilon);
    for (V& value : values) value = value * factor;
    return values;
  };
  const auto own = [&](const Operand& all) { return read(all, (run.first_token + index) * all.strides[0] + head); };
  return {with_length(convolve(sizes.q(head), sizes.n), V(1.0f) / sqrt(V(static_cast<float>(sizes.n)))),
          with_length(convolve(sizes.k(head), sizes.n), V(1.0f)), convolve(sizes.v(head), sizes.size),
          exp(portable::delta_log_decay(own(step.decay), read(step.decay_bias, head), read(step.rates, head))),
          portable::Sigmoid{}(own(step.beta))};
}

// The norm and the gate, in place.
template <class V, class Read>
void finish_token(const DeltaNetStep& step, int64_t token, int64_t head, const Read& read, std::vector<V>& y) {
  const auto size = static_cast<int32_t>(y.size());
  const V factor = portable::delta_inverse_rms(sum_of_squares(y), size, step.norm.epsilon);
  for (int32_t i = 0; i < size; ++i) {
    y[i] = y[i] * factor * read(step.norm.weight, i);
    if (step.gate) y[i] = y[i] * portable::Silu{}(read(step.gate, token * step.gate.strides[0] + head * size + i));
  }
}

// One head's [size, n], out of all the slots' states.
std::vector<double> starting_state(const DeltaNetStep& step, const DeltaRun& run, int64_t head, const float* states);

// Takes the token into the state, and gives y.
std::vector<double> learn(const DeltaToken<double>& token, std::vector<double>& state);

std::vector<DeltaRun> runs_of(const DeltaNetStep& step, Memory& memory);

}  // namespace skerry::reference
