#include "graph/delta_batch.h"

#include <fmt/format.h>

#include <algorithm>

namespace skerry {

DeltaSizes::DeltaSizes(const DeltaNetStep& step)
    : tokens(step.x.shape[0]),
      channels(step.x.shape[1]),
      taps(step.taps.shape[1]),
      heads(step.state.shape[1]),
      size(step.state.shape[2]),
      n(step.state.shape[3]),
      key_heads((channels - heads * size) / (2 * n)) {}

void find_delta_runs(const DeltaNetStep& step, const int32_t* positions, const int32_t* sequences, const int32_t* slots,
                     std::vector<DeltaRun>& runs) {
  runs.clear();
  for (int64_t token = 0; token < step.x.shape[0]; ++token) {
    if (positions[token] < 0) continue;
    const int64_t sequence = sequences[token];
    if (token > 0 && positions[token - 1] >= 0 && sequences[token - 1] == sequence) {
      ++runs.back().tokens;
      continue;
    }
    require(sequence >= 0 && sequence < step.slots.shape[0], "delta_net: sequence {} is outside the slots of {}",
            sequence, step.slots.shape);
    const int32_t from = slots[2 * sequence], to = slots[2 * sequence + 1];
    for (const int32_t slot : {from, to}) {
      require(slot >= 0 && slot < step.state.shape[0], "delta_net: slot {} is outside the state of {}", slot,
              step.state.shape);
    }
    runs.push_back({token, 1, positions[token], from, to});
  }
}

const float* delta_input(const DeltaNetStep& step, const DeltaRun& run, int64_t index, const float* x,
                         const float* history) {
  if (index >= 0) return x + (run.first_token + index) * step.x.strides[0];
  const int64_t position = run.position + index, taps = step.history.shape[1];
  return position < 0 ? nullptr : history + (run.from * taps + position % taps) * step.x.shape[1];
}

void store_delta_history(const DeltaNetStep& step, const DeltaRun& run, const float* x, float* history) {
  const int64_t taps = step.history.shape[1], channels = step.x.shape[1];
  for (int64_t index = std::max(run.tokens - taps, -run.position); index < run.tokens; ++index) {
    const float* source = delta_input(step, run, index, x, history);
    float* row = history + (run.to * taps + (run.position + index) % taps) * channels;
    if (source != row) std::copy_n(source, channels, row);
  }
}

}  // namespace skerry
