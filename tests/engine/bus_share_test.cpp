#include "engine/bus_share.h"

#include <gtest/gtest.h>

namespace skerry {
namespace {

// A layer of Qwen3 30B, and one of Llama 8B, in q4_k.
constexpr HostMatrices kExperts{.experts = 128, .used = 8, .width = 2048, .bytes = 340e6, .weights = 604e6};
constexpr HostMatrices kMlp{.width = 4096, .bytes = 99e6, .weights = 176e6};

TEST(BusShare, NoiseDoesNotMoveABusFromItsClass) {
  for (const double measured : {40e9, 44e9, 57e9}) EXPECT_EQ(nominal_bus_speed(measured), 48e9);
  for (const double measured : {20e9, 27e9}) EXPECT_EQ(nominal_bus_speed(measured), 24e9);
  EXPECT_EQ(nominal_bus_speed(3.3e9), 3e9);
}

// The cores read 64 GB/s, so a bus of 48 could have 3.4 of 8 at the most, and one of 6 not even one.
TEST(BusShare, AGpuFetchesOnlyWhatArrivesBeforeTheCpuIsDone) {
  for (const auto& [speed, choices] : {std::pair{48e9, 3}, {24e9, 2}, {12e9, 1}, {6e9, 0}, {0, 0}}) {
    EXPECT_EQ((BusShare{speed, 16}.fetched_choices(kExperts, 1)), choices) << speed;
  }
  EXPECT_EQ((BusShare{48e9, 16}.fetched_choices(kExperts, 16)), 0);
  EXPECT_EQ((BusShare{48e9, 16}.fetched_choices(kMlp, 1)), 0);
  EXPECT_EQ((BusShare{48e9, 16, false}.fetched_choices(kExperts, 1)), 0);
}

TEST(BusShare, TheGpusPartOfAPromptGrowsWithItsTokens) {
  const BusShare bus{48e9, 16};
  EXPECT_EQ(bus.streamed_experts(kExperts, 15), 0);
  int64_t before = 0;
  for (const int tokens : {16, 128, 512, 4096}) {
    const int64_t experts = bus.streamed_experts(kExperts, tokens);
    EXPECT_GT(experts, before) << tokens;
    before = experts;
  }
  EXPECT_EQ(before, 128);
  EXPECT_EQ((BusShare{0, 16}.streamed_experts(kExperts, 4096)), 0);
}

TEST(BusShare, WhatCannotBeDividedGoesToTheFasterSide) {
  EXPECT_EQ((BusShare{48e9, 16}.streamed_experts(kMlp, 16)), 1);
  EXPECT_EQ((BusShare{3e9, 16}.streamed_experts(kMlp, 16)), 0);
  EXPECT_EQ((BusShare{3e9, 16}.streamed_experts(kMlp, 512)), 1);
  EXPECT_EQ((BusShare{48e9, 16, false}.streamed_experts(kExperts, 128)), 0);
  EXPECT_EQ((BusShare{48e9, 16, false}.streamed_experts(kExperts, 4096)), 128);
}

}  // namespace
}  // namespace skerry
