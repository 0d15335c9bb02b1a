#include "backends/cuda/chain/dependencies.h"

#include "backends/cuda/cuda.h"
#include "plan/builder.h"

namespace skerry::cuda {
namespace {

constexpr int kMultiprocessors = 132, kSharedBytes = 227 << 10;
using Places = std::optional<std::vector<size_t>>;

class ChainDependencies : public Builder {
 protected:
  Tensor project(const Tensor& x, int64_t rows) {
    return matmul(x, variable("weights", {rows, x.shape()[1]}, Type::Q4_0, Use::matmul));
  }

  // Four query heads and one kv head, of 64.
  Tensor layer(const Tensor& x, const PagedCache& pages) {
    const int64_t tokens = x.shape()[0];
    const auto heads = [&](int64_t count) { return reshape(project(x, count * 64), {tokens, count, 64}); };
    const Tensor q = heads(4), k = heads(1), v = heads(1);
    const Tensor mixed = attention(q, k, v, pages, {ints({tokens}), ints({tokens}), ints({1, 2})}, {});
    const Tensor middle = x + project(reshape(mixed, {tokens, 256}), 256);
    const Tensor gate = project(middle, 512), up = project(middle, 512);
    return middle + project(silu(gate) * up, 256);
  }

  PagedCache new_cache() { return cache({2, 1, 64, 64}); }

  std::vector<Step> steps_to(const Tensor& result) {
    graph.output(result);
    return plan_graph(graph, cuda_fusions()).schedule.steps;
  }
};

TEST_F(ChainDependencies, LayersAreOneChainWithNoBarrier) {
  const std::vector<Step> steps = steps_to(layer(layer(floats({2, 256}), new_cache()), new_cache()));
  ASSERT_EQ(steps.size(), 10);
  EXPECT_EQ(chain_length(steps, kMultiprocessors, kSharedBytes), 10);
  for (size_t i = 1; i < steps.size(); ++i) {
    EXPECT_EQ(link_steps(steps)[i].places,
              (i % 5 == 1 ? Places(std::vector<size_t>{0, 512, 640}) : Places(std::vector<size_t>{0})))
        << i;
  }
}

TEST_F(ChainDependencies, RoutingJoinsItsExpertsAndNormsNeedNoBarrier) {
  Tensor x = floats({5, 256});
  for (int i = 0; i < 3; ++i) {
    const Routing routing = route(project(x, 32), 4);
    const auto experts = [&](const Tensor& in, int64_t rows) {
      return expert_matmul(in, variable("experts", {32, rows, in.shape()[-1]}, Type::Q4_0, Use::matmul),
                           routing.choices);
    };
    const Tensor gate = experts(x, 64), up = experts(x, 64);
    x = add_normed(mix_experts(experts(swiglu(gate, up), 256), routing.shares), floats({256}), x, 1e-6f);
  }
  const std::vector<Step> steps = steps_to(x);
  ASSERT_EQ(chain_length(steps, kMultiprocessors, kSharedBytes), 15);
  const std::vector<Link> links = link_steps(steps);
  ASSERT_EQ(links.size(), 12);
  for (size_t i = 1; i < links.size(); ++i) {
    EXPECT_EQ(links[i].route != nullptr, i % 4 == 1) << i;
    EXPECT_TRUE(links[i].gets_mail()) << i;
  }
}

TEST_F(ChainDependencies, WhatTakesThePlaceOfTheSharesIsNotTakenForThem) {
  const Tensor x = floats({1, 256});
  const Routing routing = route(project(x, 32), 4);
  const auto experts = [&](const Tensor& in) {
    return expert_matmul(in, variable("experts", {32, 256, 256}, Type::Q4_0, Use::matmul), routing.choices);
  };
  const Tensor hidden = experts(x), shares = glu(floats({1, 4}), routing.shares);
  std::vector<Step> steps = steps_to(mix_experts(experts(hidden), shares));
  ASSERT_EQ(steps.size(), 5);
  std::get<MapStep>(steps[3]).out = std::get<ExpertsStep>(steps[4]).shares = std::get<RouteStep>(steps[1]).shares;
  EXPECT_EQ(chain_length(steps, kMultiprocessors, kSharedBytes), 4);
}

TEST_F(ChainDependencies, TwoGroupsOfTokensNeedALargeSharedMemory) {
  const std::vector<Step> steps = steps_to(layer(floats({kChainTokens, 256}), new_cache()));
  EXPECT_EQ(chain_length(steps, kMultiprocessors, kSharedBytes), 5);
  EXPECT_EQ(chain_length(steps, kMultiprocessors, 99 << 10), 0);
}

TEST_F(ChainDependencies, ManyTokensMakeNoChain) {
  EXPECT_EQ(chain_length(steps_to(layer(floats({kChainTokens + 1, 256}), new_cache())), kMultiprocessors, kSharedBytes),
            0);
}

TEST_F(ChainDependencies, AChainEndsBeforeItWouldReadACacheThatItWrote) {
  const PagedCache shared = new_cache();
  EXPECT_EQ(chain_length(steps_to(layer(layer(floats({1, 256}), shared), shared)), kMultiprocessors, kSharedBytes), 6);
}

TEST_F(ChainDependencies, LayersThatOnlyReadACacheShareAChainAndGetTheirQueriesByMail) {
  const PagedCache shared = new_cache();
  Tensor x = layer(floats({1, 256}), shared);
  for (int i = 0; i < 2; ++i) {
    const Tensor q = reshape(project(x, 256), {1, 4, 64});
    const Tensor mixed = attention(q, {}, {}, shared, {ints({1}), ints({1}), ints({1, 2})}, {});
    x = x + project(reshape(mixed, {1, 256}), 256);
  }
  const std::vector<Step> steps = steps_to(layer(x, shared));
  EXPECT_EQ(chain_length(steps, kMultiprocessors, kSharedBytes), 6);
  EXPECT_EQ(chain_length(std::span(steps).subspan(6), kMultiprocessors, kSharedBytes), 6);
  EXPECT_EQ(link_steps(steps)[9].places, Places(std::vector<size_t>{0}));
}

TEST_F(ChainDependencies, AChainEndsAfterAttentionWhosePositionsMayBeOverwritten) {
  std::vector<Step> steps = steps_to(layer(floats({1, 256}), new_cache()));
  std::get<AttentionStep>(steps[1]).positions.region = Region::scratch;
  EXPECT_EQ(chain_length(steps, kMultiprocessors, kSharedBytes), 2);
}

TEST_F(ChainDependencies, AResidualFromThePreviousStepNeedsABarrier) {
  const Tensor first = project(floats({1, 256}), 256);
  const std::vector<Step> steps = steps_to(first + project(first, 256));
  ASSERT_EQ(steps.size(), 2);
  EXPECT_FALSE(link_steps(steps)[1].places);
}

TEST_F(ChainDependencies, OverwritingWhatThePreviousStepMayStillReadNeedsABarrier) {
  std::vector<Step> steps = steps_to(layer(floats({1, 256}), new_cache()));
  ASSERT_TRUE(link_steps(steps)[1].places);
  Operand& out = std::get<AttentionStep>(steps[1]).out;
  out.region = std::get<MatmulStep>(steps[0]).x.region;
  out.offset = std::get<MatmulStep>(steps[0]).x.offset;
  EXPECT_FALSE(link_steps(steps)[1].places);
}

}  // namespace
}  // namespace skerry::cuda
