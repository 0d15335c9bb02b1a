// A DeltaNetStep as kernels see it.
#pragma once

#include "backends/cuda/kernels/vectors.cuh"
#include "backends/cuda/lowering.h"
#include "graph/delta_batch.h"
#include "portable/delta_net.h"

namespace skerry::cuda {

constexpr int kDeltaSize = portable::kDeltaMaxSize, kDeltaTaps = portable::kDeltaMaxTaps;

// The tokens that one sequence has in the batch.
struct TokenRun {
  int first_token, tokens, position;
  int from, to;  // slots
};

struct DeltaNet {
  struct Rows {
    const float* data;
    int stride;

    SKERRY_DEVICE const float* operator[](int token) const { return data + static_cast<size_t>(token) * stride; }
  };

  Rows x, decay, beta, gate;
  const float *weights, *rates, *decay_bias, *norm;
  float *history, *states, *out;
  const int32_t *positions, *sequences;
  const int32_t* slots;
  int tokens, channels, taps, heads, key_heads, size, n, sequence_count, slot_count;
  float epsilon;

  SKERRY_DEVICE float* state(int slot, int head) const {
    return states + (static_cast<size_t>(slot) * heads + head) * size * n;
  }
  SKERRY_DEVICE float* past(int slot, int position) const {
    return history + (static_cast<size_t>(slot) * taps + position % taps) * channels;
  }
  SKERRY_DEVICE float* result(int token, int head) const {
    return out + (static_cast<size_t>(token) * heads + head) * size;
  }

  // x for the run's token at this index, which may be below 0. Null where it is zeros, or has no tap.
  SKERRY_DEVICE const float* input(const TokenRun& run, int index) const {
    if (index >= 0) return x[run.first_token + index];
    return run.position + index < 0 || -index >= taps ? nullptr : past(run.from, run.position + index);
  }

  // A channel's weight for the input that is `age` tokens old.
  SKERRY_DEVICE float tap(int channel, int age) const {
    return age < taps ? weights[(channel + 1) * taps - 1 - age] : 0;
  }

  SKERRY_DEVICE float log_decay(float value, int head) const {
    return portable::delta_log_decay(value, decay_bias[head], rates[head]);
  }

  // Whether the token comes next after the one before it, in one sequence.
  SKERRY_DEVICE bool continues(int token) const {
    return token > 0 && token < tokens && positions[token] >= 0 && positions[token - 1] >= 0 &&
           sequences[token] == sequences[token - 1];
  }

  // The run of this one token. It has none if it is padding, or if its sequence or slots do not exist.
  SKERRY_DEVICE TokenRun run_at(int token) const {
    // In decoding, a token's sequence is its own number. Guessing so saves a trip to memory.
    const int guess = min(token, sequence_count - 1);
    TokenRun run{token, 0, positions[token], -1, -1};
    const int sequence = sequences[token];
    if (guess >= 0) run.from = slots[2 * guess], run.to = slots[2 * guess + 1];
    if (run.position < 0 || sequence < 0 || sequence >= sequence_count) return run;
    if (sequence != guess) run.from = slots[2 * sequence], run.to = slots[2 * sequence + 1];
    run.tokens = min(run.from, run.to) >= 0 && max(run.from, run.to) < slot_count ? 1 : 0;
    return run;
  }
};

inline DeltaNet delta_net_of(const DeltaNetStep& step, const Lowering& lowering) {
  const DeltaSizes sizes(step);
  const auto floats = [&](const Operand& operand) { return lowering.address<float>(operand); };
  const auto rows = [&](const Operand& operand) {
    return DeltaNet::Rows{floats(operand), operand ? static_cast<int>(operand.strides[0]) : 0};
  };
  return {.x = rows(step.x),
          .decay = rows(step.decay),
          .beta = rows(step.beta),
          .gate = rows(step.gate),
          .weights = floats(step.taps),
          .rates = floats(step.rates),
          .decay_bias = floats(step.decay_bias),
          .norm = floats(step.norm.weight),
          .history = floats(step.history),
          .states = floats(step.state),
          .out = floats(step.out),
          .positions = lowering.address<int32_t>(step.positions),
          .sequences = lowering.address<int32_t>(step.sequences),
          .slots = lowering.address<int32_t>(step.slots),
          .tokens = static_cast<int>(sizes.tokens),
          .channels = static_cast<int>(sizes.channels),
          .taps = static_cast<int>(sizes.taps),
          .heads = static_cast<int>(sizes.heads),
          .key_heads = static_cast<int>(sizes.key_heads),
          .size = static_cast<int>(sizes.size),
          .n = static_cast<int>(sizes.n),
          .sequence_count = static_cast<int>(step.slots.shape[0]),
          .slot_count = static_cast<int>(step.state.shape[0]),
          .epsilon = step.norm.epsilon};
}

SKERRY_DEVICE float4 load_vector(const float* at) { return *reinterpret_cast<const float4*>(at); }
SKERRY_DEVICE void store_vector(float* at, float4 value) { *reinterpret_cast<float4*>(at) = value; }

}  // namespace skerry::cuda
