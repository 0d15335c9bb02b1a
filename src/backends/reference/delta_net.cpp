#include "backends/reference/delta_net.h"

#include <algorithm>
#include <numeric>

namespace skerry::reference {

std::vector<double> starting_state(const DeltaNetStep& step, const DeltaRun& run, int64_t head, const float* states) {
  std::vector<double> state(step.state.strides[1]);
  const float* stored = states + run.from * step.state.strides[0] + head * step.state.strides[1];
  if (run.position > 0) std::copy_n(stored, state.size(), state.begin());
  return state;
}

std::vector<double> learn(const DeltaToken<double>& token, std::vector<double>& state) {
  const size_t n = token.k.size();
  std::vector<double> y(token.v.size());
  for (size_t j = 0; j < y.size(); ++j) {
    double* row = &state[j * n];
    const double change =
        token.beta * (token.v[j] - token.decay * std::transform_reduce(row, row + n, token.k.data(), 0.0));
    for (size_t i = 0; i < n; ++i) row[i] = token.decay * row[i] + change * token.k[i];
    y[j] = std::transform_reduce(row, row + n, token.q.data(), 0.0);
  }
  return y;
}

std::vector<DeltaRun> runs_of(const DeltaNetStep& step, Memory& memory) {
  std::vector<DeltaRun> runs;
  find_delta_runs(step, memory.at<int32_t>(step.positions), memory.at<int32_t>(step.sequences),
                  memory.at<int32_t>(step.slots), runs);
  return runs;
}

void run(const DeltaNetStep& step, Memory& memory) {
  const DeltaSizes sizes(step);
  float *out = memory.at(step.out), *history = memory.at(step.history), *states = memory.at(step.state);
  const float* x = memory.at(step.x);
  const auto read = [&](const Operand& operand, int64_t i) -> double { return memory.at(operand)[i]; };
  std::fill_n(out, step.out.shape.elements(), 0.0f);
  for (const DeltaRun& run : runs_of(step, memory)) {
    const auto input = [&](int64_t index, int64_t i) -> double { return delta_input(step, run, index, x, history)[i]; };
    for (int64_t head = 0; head < sizes.heads; ++head) {
      std::vector<double> state = starting_state(step, run, head, states);
      for (int64_t index = 0, token = run.first_token; index < run.tokens; ++index, ++token) {
        std::vector<double> y = learn(prepare_token<double>(step, run, index, head, read, input), state);
        finish_token(step, token, head, read, y);
        std::ranges::copy(y, out + (token * sizes.heads + head) * sizes.size);
      }
      std::ranges::copy(state, states + (run.to * sizes.heads + head) * state.size());
    }
    store_delta_history(step, run, x, history);
  }
}

}  // namespace skerry::reference
