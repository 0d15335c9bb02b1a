#include <gmock/gmock.h>

#include <random>
#include <set>

#include "plan/builder.h"
#include "plan/shares/share.h"

namespace skerry {
namespace {

using testing::ElementsAre;

std::set<int64_t> members(const Ranges& ranges) {
  std::set<int64_t> all;
  for (const auto& [begin, end] : ranges) {
    EXPECT_FALSE(all.contains(begin - 1)) << "two runs touch";
    for (int64_t i = begin; i < end; ++i) all.insert(i);
  }
  return all;
}

TEST(Ranges, AgreeWithASetOfIndices) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Ranges some, more;
    std::set<int64_t> in_some, in_more, groups, places;
    for (int run = 0; run < 6; ++run) {
      const int64_t begin = random() % 60, end = begin + random() % 9;
      more.add(begin, end);
      if (run < 3) some.add(begin, end);
      for (int64_t i = begin; i < end; ++i) {
        in_more.insert(i);
        if (run < 3) in_some.insert(i);
      }
    }
    for (const int64_t i : in_some) {
      groups.insert(i / 7);
      places.insert(std::distance(in_more.begin(), in_more.find(i)));
    }
    ASSERT_EQ(members(more), in_more);
    ASSERT_EQ(more.count(), std::ssize(in_more));
    ASSERT_EQ(members(some.groups(7)), groups);
    ASSERT_EQ(members(some.within(more)), places);
  }
}

struct Place final : Communicator {
  Place(int own, int all) : own(own), all(all) {}
  int rank() const override { return own; }
  int size() const override { return all; }
  void run(Collective, const float*, float*, size_t, void*) override { FAIL() << "nothing runs here"; }

  int own, all;
};

class Shares : public Builder {
 protected:
  static constexpr int64_t kWidth = 512, kHead = 128, kTokens = 3;

  Tensor linear(const char* name, const Tensor& x, int64_t rows) {
    return matmul(x, variable(name, {rows, x.shape()[1]}, Type::Q4_K, Use::matmul));
  }
  Tensor normed(const Tensor& x) { return rms_norm(x, 1e-5f) * variable("norm", {x.shape()[-1]}); }

  Tensor layer(Tensor x, int64_t heads, int64_t key_heads, int64_t hidden) {
    const Tensor in = normed(x), table = floats({kTokens, kHead / 2, 2});
    const auto split = [&](const char* name, int64_t count) {
      return reshape(linear(name, in, count * kHead), {kTokens, count, kHead});
    };
    const Tensor q = split("q", heads), k = split("k", key_heads), v = split("v", key_heads);
    const Tensor turned_q = rope(normed(q), table, RopePairs::adjacent);
    const Tensor attended =
        attention(turned_q, rope(normed(k), table, RopePairs::adjacent), v, cache({2, key_heads, 16, kHead}),
                  {ints({kTokens}), ints({kTokens}), ints({1, 2})}, {});
    x = x + linear("out", reshape(attended, {kTokens, -1}), kWidth);
    const Tensor for_mlp = normed(x), gate = linear("gate", for_mlp, hidden);
    return x + linear("down", swiglu(gate, linear("up", for_mlp, hidden)), kWidth);
  }

  Schedule schedule_of(int rank, int ranks) {
    Place place(rank, ranks);
    Graph part;
    Share(place).build(graph, part);
    return plan_graph(part, {.matmul = true, .attention = true}).schedule;
  }

  // By rank: one size of each variable of that name.
  std::vector<std::vector<int64_t>> sizes(std::string_view name, int axis, int ranks) {
    std::vector<std::vector<int64_t>> all(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      for (const auto& held : variables(schedule_of(rank, ranks))) {
        if (held->name == name) all[rank].push_back(held->shape[axis]);
      }
    }
    return all;
  }
};

TEST_F(Shares, ALayerKeepsItsFusedStepsAndGainsTwoSums) {
  graph.output(normed(layer(floats({kTokens, kWidth}), 8, 4, 1024)));
  const auto labels = [&](int rank) {
    std::vector<std::string> all;
    for (const Step& step : schedule_of(rank, 2).steps) all.push_back(label(step));
    return all;
  };
  EXPECT_THAT(labels(0), ElementsAre("norm+matmul q4_k+q4_k+q4_k", "norm+rope+attention", "matmul+residual q4_k",
                                     "sum of ranks", "norm+matmul+silu q4_k+q4_k", "matmul+residual q4_k",
                                     "sum of ranks", "rms_norm", "multiply"));
  EXPECT_THAT(labels(1), ElementsAre("norm+matmul q4_k+q4_k+q4_k", "norm+rope+attention", "matmul q4_k", "sum of ranks",
                                     "norm+matmul+silu q4_k+q4_k", "matmul q4_k", "sum of ranks"));
}

TEST_F(Shares, RanksTakeTurnsWithWhatDoesNotDivide) {
  graph.output(layer(layer(floats({kTokens, kWidth}), 6, 3, 1280), 6, 3, 1280));
  EXPECT_THAT(sizes("keys", 1, 2), ElementsAre(ElementsAre(2, 1), ElementsAre(1, 2)));
  EXPECT_THAT(sizes("up", 0, 2), ElementsAre(ElementsAre(768, 512), ElementsAre(512, 768)));
}

TEST_F(Shares, ColumnsAreCutBetweenBlocksAndHeadsFollow) {
  // A block of `out` spans two key heads, and there are only two such blocks.
  graph.output(layer(layer(floats({kTokens, kWidth}), 4, 4, 1024), 4, 4, 1024));
  EXPECT_THAT(sizes("keys", 1, 4), testing::Each(ElementsAre(2)));
  EXPECT_THAT(sizes("k", 0, 4), testing::Each(ElementsAre(256)));
  EXPECT_THAT(sizes("down", 1, 4), testing::Each(ElementsAre(256, 256)));
}

}  // namespace
}  // namespace skerry
