// The oracle itself, against values worked out by hand.
#include <cmath>

#include "builder.h"
#include "portable/sampling.h"

namespace skerry {
namespace {

using portable::LogitAdjustment;
using portable::SamplingRow;

class Reference : public Builder {
 protected:
  void expect(const Tensor& value, const std::vector<double>& wanted, const std::function<void(Plan&)>& set = {}) {
    const Tensor output = graph.output(value);
    Plan plan(graph, *device);
    if (set) set(plan);
    plan.run();
    const std::span<const float> got = plan.output<float>(output);
    ASSERT_EQ(got.size(), wanted.size());
    for (size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], wanted[i], 1e-6) << "element " << i;
  }

  // How often each token is drawn.
  std::vector<int> draws(const std::vector<float>& logits, SamplingRow options,
                         const std::vector<LogitAdjustment>& adjustments = {}) {
    Graph own;
    const Tensor in = own.input(Type::F32, {1, std::ssize(logits)}), row = own.input(Type::I32, {1, 6});
    const Tensor changes = own.input(Type::I32, {1, std::ssize(adjustments), 3});
    const Tensor token = own.output(sample(in, row, changes));
    Plan plan(own, *device);
    write(plan, in, logits);
    write(plan, changes, adjustments);
    std::vector<int> counts(logits.size());
    for (options.key[0] = 0; options.key[0] < kDraws; ++options.key[0]) {
      plan.input<SamplingRow>(row)[0] = options;
      plan.run();
      ++counts.at(plan.output<int32_t>(token)[0]);
    }
    return counts;
  }

  // 18.5 is chi-square's 99.9th percentile for four degrees of freedom, the most that a test here has.
  static void expect_shares(const std::vector<int>& counts, const std::vector<double>& weights) {
    double total = 0, chi_square = 0;
    for (const double weight : weights) total += weight;
    for (size_t i = 0; i < counts.size(); ++i) {
      const double wanted = kDraws * weights[i] / total;
      // A token that must never be drawn makes this infinite if it is.
      if (counts[i] != wanted) chi_square += std::pow(counts[i] - wanted, 2) / wanted;
    }
    EXPECT_LT(chi_square, 18.5) << testing::PrintToString(counts);
  }

  static constexpr int kDraws = 20000;
  // Probabilities of 0.1, 0.4, 0.05, 0.25 and 0.2.
  const std::vector<float> logits_{std::log(2.0f), std::log(8.0f), 0, std::log(5.0f), std::log(4.0f)};
};

TEST_F(Reference, MapsBroadcastAndFollowViews) {
  const Tensor x = constant({2, 3}, {1, 2, 3, 4, 5, 6});
  expect(x * constant({2, 1}, {1, -1}) + constant({3}, {10, 20, 30}), {11, 22, 33, 6, 15, 24});
  expect(slice(permute(x, {1, 0}), 0, 1, 2) * 0.5f, {1, 2.5, 1.5, 3});
}

TEST_F(Reference, Activations) {
  const Tensor x = constant({3}, {-2, 0, 1});
  const auto gelu = [](double v) { return v / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))); };
  expect(silu(x), {-0.23840584, 0, 0.73105858});
  expect(gelu_tanh(x), {gelu(-2), 0, gelu(1)});
}

TEST_F(Reference, Norms) {
  const Tensor x = constant({2, 2}, {1, 7, -5, -5});
  expect(rms_norm(x, 75), {0.1, 0.7, -0.5, -0.5});
  expect(layer_norm(x, 16), {-0.6, 0.6, 0, 0});
}

TEST_F(Reference, RopeTurnsPairs) {
  const Tensor positions = ints({1}), x = constant({1, 1, 5}, {1, 2, 3, 4, 5});
  const Tensor table = rope_table(positions, constant({2}, {M_PI / 4, M_PI / 2}));
  const auto at_two = [&](Plan& plan) { write<int32_t>(plan, positions, {2}); };
  // The first pair turns by a quarter and the second by a half.
  expect(rope(x, table, RopePairs::adjacent), {-2, 1, -3, -4, 5}, at_two);
  expect(rope(x, table, RopePairs::split_halves), {-3, -2, 1, -4, 5}, at_two);
}

TEST_F(Reference, MatmulAndGetRows) {
  const Tensor weights = constant({3, 2}, {1, 2, 3, 4, 5, 6}, Use::matmul), indices = ints({4});
  expect(matmul(constant({2, 2}, {1, -1, 2, 0.5f}), weights), {-1, -1, -1, 3, 8, 13});
  expect(get_rows(weights, indices), {5, 6, 0, 0, 1, 2, 0, 0},
         [&](Plan& plan) { write<int32_t>(plan, indices, {2, 3, 0, -1}); });
}

TEST_F(Reference, AttentionIsCausalWindowedAndGrouped) {
  const auto heads = [&](int64_t count, const std::vector<float>& first_elements) {
    return constant({4, count, 1}, first_elements) * constant({8}, {1, 0, 0, 0, 0, 0, 0, 0});
  };
  // With a scale of log 2, the first head weighs the keys 1 : 2 : 4, and the second evenly.
  const Tensor q = heads(2, {1, 0, 1, 0, 1, 0, 1, 0}), k = heads(1, {0, 1, 2, 9}), v = heads(1, {3, 6, -2, 9});
  const PagedBatch batch{ints({4}), ints({4}), ints({2, 1})};
  const auto set = [&](Plan& plan) {
    write<int32_t>(plan, batch.positions, {0, 1, 2, -1});
    write<int32_t>(plan, batch.sequences, {1, 1, 1, 0});
    write<int32_t>(plan, batch.page_table, {0, 1});
  };
  const auto attend = [&](int32_t window) {
    return slice(attention(q, k, v, cache({2, 1, 16, 8}), batch, {std::log(2.0f), window}), 2, 0, 1);
  };
  expect(attend(0), {3, 3, 5, 4.5, 1, 7.0 / 3, 0, 0}, set);
  expect(attend(2), {3, 3, 5, 4.5, 2.0 / 3, 2, 0, 0}, set);
}

TEST_F(Reference, DrawsFromTheSoftmax) {
  expect_shares(draws(logits_, {1, 0, 1, 0}), {2, 8, 1, 5, 4});
  expect_shares(draws(logits_, {0.5f, 0, 1, 0}), {4, 64, 1, 25, 16});
}

TEST_F(Reference, CutsBeforeTheTemperatureApplies) {
  expect_shares(draws(logits_, {1, 3, 1, 0}), {0, 8, 0, 5, 4});
  expect_shares(draws(logits_, {0.5f, 0, 0.7f, 0}), {0, 64, 0, 25, 16});
  expect_shares(draws(logits_, {1, 3, 0.7f, 0}), {0, 8, 0, 5, 0});
  expect_shares(draws(logits_, {0.5f, 0, 1, 0.2f}), {4, 64, 0, 25, 16});
}

TEST_F(Reference, KeepsTiesAndNeverDrawsNaN) {
  expect_shares(draws({1, NAN, 1, -HUGE_VALF, 0}, {1, 1, 1, 0}), {1, 0, 1, 0, 0});
  expect_shares(draws({NAN, 2, 2, 1}, {0, 0, 1, 0}), {0, 1, 0, 0});
}

TEST_F(Reference, AdjustsLogitsUntilTheRowEnds) {
  const std::vector<LogitAdjustment> changes{{0, 2, 0}, {1, 2, 0}, {2, 1, std::log(3.0f)}, {-1, 1, 0}, {3, 1, 9}};
  expect_shares(draws({std::log(4.0f), std::log(0.5f), 0, 0}, {1, 0, 1, 0}, changes), {2, 0.25, 3, 1});
}

}  // namespace
}  // namespace skerry
