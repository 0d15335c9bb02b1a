// An error in what a token writes lies along its key. It shows wherever a later query meets that key, and fades with
// the decay. The rule also corrects such errors, which is left out: a chunked form does so only from chunk to chunk.
#include "backends/reference/delta_net.h"

#include <algorithm>
#include <numeric>

#include "check/bounds/uncertain.h"

namespace skerry::check {
namespace {

using reference::DeltaToken;

std::vector<double> values_of(const std::vector<Uncertain>& all) {
  std::vector<double> values(all.size());
  std::ranges::transform(all, values.begin(), &Uncertain::value);
  return values;
}

double variance_of(const std::vector<Uncertain>& all) {
  return std::transform_reduce(all.begin(), all.end(), 0.0, std::plus(), [](Uncertain x) { return x.variance; });
}

std::vector<float> starting_values(const Operand& operand) {
  std::vector<float> values(operand.shape.elements());
  std::ranges::copy(read_source(*operand.variable).bytes, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

// One head of one sequence. Every row of its state is given the errors of the longest.
class FollowedHead {
 public:
  FollowedHead(std::vector<double> state, int64_t n, double operand_spread)
      : state(std::move(state)), covariance(n * n), n_(n), rounding_(square(operand_spread)) {}

  std::vector<Uncertain> learn(const DeltaToken<Uncertain>& token) {
    const DeltaToken<double> exact{values_of(token.q), values_of(token.k), values_of(token.v), token.decay.value,
                                   token.beta.value};
    const double before = longest_row(), fading = square(exact.decay);
    double written = 0;
    for (size_t j = 0; j < token.v.size(); ++j) {
      const double recalled = exact.decay * std::transform_reduce(exact.k.begin(), exact.k.end(), &state[j * n_], 0.0);
      const double miss = square(exact.v[j]) + square(recalled), key = variance_of(token.k) + 2 * rounding_;
      written = std::max(written, square(exact.beta) * (token.v[j].variance + key * (miss + fading * before / n_)) +
                                      token.beta.variance * miss);
    }
    const std::vector<double> y = reference::learn(exact, state);

    const double after = longest_row(),
                 everywhere = written / n_ + token.decay.variance * before + square(kF32Spread) * after / n_;
    double variance = 0;
    for (int64_t i = 0; i < n_; ++i) {
      double* row = &covariance[i * n_];
      for (int64_t j = 0; j < n_; ++j) row[j] = fading * row[j] + written * exact.k[i] * exact.k[j];
      row[i] += everywhere;
      variance += exact.q[i] * std::transform_reduce(row, row + n_, exact.q.data(), 0.0);
    }
    const double query = variance_of(token.q) + 2 * rounding_ * reference::sum_of_squares(exact.q);
    variance += query * std::max(after, fading * before) / n_;

    std::vector<Uncertain> results;
    results.reserve(y.size());
    for (const double value : y) results.emplace_back(value, variance, std::sqrt(rounding_));
    return results;
  }

  std::vector<double> state, covariance;

 private:
  // Its squared length.
  double longest_row() const {
    double longest = 0;
    for (auto row = state.begin(); row != state.end(); row += n_) {
      longest = std::max(longest, std::transform_reduce(row, row + n_, row, 0.0));
    }
    return longest;
  }

  int64_t n_;
  double rounding_;
};

}  // namespace

void follow_delta_net(const DeltaNetStep& step, Tracked memory, const Rounding& rounding, FollowedState& followed) {
  const DeltaSizes sizes(step);
  if (followed.state.empty()) {
    followed = {starting_values(step.history), std::vector<float>(step.history.shape.elements()),
                starting_values(step.state),
                std::vector<double>(step.state.shape[0] * sizes.heads * sizes.n * sizes.n)};
  }
  const std::vector<float> exact(step.x.variable ? sizes.tokens * step.x.strides[0] + sizes.channels : 0);
  const float *x = memory.values.at(step.x), *x_spreads = step.x.variable ? exact.data() : memory.spreads.at(step.x);
  const auto read = [&](const Operand& operand, int64_t i) {
    return Uncertain(memory.values.at(operand)[i], square(memory.spread(operand, i)), 0);
  };
  float* out = memory.spreads.at(step.out);
  std::fill_n(out, step.out.shape.elements(), 0.0f);

  for (const DeltaRun& run : reference::runs_of(step, memory.values)) {
    const auto input = [&](int64_t index, int64_t i) {
      return Uncertain(delta_input(step, run, index, x, followed.history.data())[i],
                       square(delta_input(step, run, index, x_spreads, followed.history_spreads.data())[i]), 0);
    };
    for (int64_t head = 0; head < sizes.heads; ++head) {
      const auto covariance = [&](int64_t slot) {
        return &followed.covariances[(slot * sizes.heads + head) * sizes.n * sizes.n];
      };
      FollowedHead one(reference::starting_state(step, run, head, followed.state.data()), sizes.n,
                       (rounding.half ? kF16Spread : 0) + sum_spread(sizes.n));
      if (run.position > 0) std::copy_n(covariance(run.from), one.covariance.size(), one.covariance.begin());
      for (int64_t index = 0, token = run.first_token; index < run.tokens; ++index, ++token) {
        std::vector<Uncertain> y = one.learn(reference::prepare_token<Uncertain>(step, run, index, head, read, input));
        reference::finish_token(step, token, head, read, y);
        std::ranges::transform(y, out + (token * sizes.heads + head) * sizes.size,
                               [](Uncertain value) { return std::sqrt(value.variance); });
      }
      std::ranges::copy(one.state, &followed.state[(run.to * sizes.heads + head) * one.state.size()]);
      std::ranges::copy(one.covariance, covariance(run.to));
    }
    store_delta_history(step, run, x, followed.history.data());
    store_delta_history(step, run, x_spreads, followed.history_spreads.data());
  }
}

}  // namespace skerry::check
