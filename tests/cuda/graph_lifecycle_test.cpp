#include "backends/cuda/graph_lifecycle.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace skerry::cuda {
namespace {

// Records its calls, and checks that a graph exists whenever one is used.
struct FakeDriver : GraphDriver {
  std::string calls;
  bool captures = true, updates = true, has_graph = false;

  void launch_plainly() override { calls += "plain "; }
  bool capture() override {
    calls += "capture ";
    return has_graph = captures;
  }
  bool update() override {
    EXPECT_TRUE(has_graph);
    calls += "update ";
    return updates;
  }
  void replay() override {
    EXPECT_TRUE(has_graph);
    calls += "replay ";
  }
  void discard() override { has_graph = false; }
};

class GraphLifecycleTest : public testing::Test {
 protected:
  std::string run(bool changed = false) {
    driver.calls.clear();
    lifecycle.run(driver, changed);
    return driver.calls;
  }

  FakeDriver driver;
  std::vector<std::string> events;
  GraphLifecycle lifecycle{true, [this](std::string_view event) { events.emplace_back(event); }};
};

TEST_F(GraphLifecycleTest, WarmsUpThenCapturesThenReuses) {
  EXPECT_EQ(run(), "plain ");
  EXPECT_EQ(run(), "capture replay ");
  EXPECT_EQ(run(), "replay ");
  EXPECT_EQ(events, (std::vector<std::string>{"warming up", "captured", "reused"}));
}

TEST_F(GraphLifecycleTest, UpdatesAfterAChange) {
  run();
  run();
  EXPECT_EQ(run(true), "update replay ");
  EXPECT_EQ(run(), "replay ");
}

TEST_F(GraphLifecycleTest, AFailedCaptureLeavesPlainLaunches) {
  driver.captures = false;
  run();
  EXPECT_EQ(run(), "capture plain ");
  EXPECT_EQ(run(true), "plain ");
}

TEST_F(GraphLifecycleTest, FailedUpdatesResetAndThenDisable) {
  driver.updates = false;
  run();
  for (int i = 0; i < GraphLifecycle::kMaxFailedUpdates; ++i) {
    EXPECT_EQ(run(), "capture replay ");
    EXPECT_EQ(run(true), "update plain ");
  }
  EXPECT_EQ(events.back(), "disabled: updates keep failing");
  EXPECT_EQ(run(), "plain ");
  EXPECT_EQ(run(), "plain ");
}

TEST_F(GraphLifecycleTest, AGoodUpdateForgivesEarlierFailures) {
  run();
  for (int i = 0; i < 2 * GraphLifecycle::kMaxFailedUpdates; ++i) {
    EXPECT_EQ(run(), "capture replay ");
    driver.updates = true;
    run(true);
    driver.updates = false;
    run(true);
  }
}

TEST_F(GraphLifecycleTest, NeverCapturesWhenSwitchedOff) {
  lifecycle = GraphLifecycle(false, {});
  for (int i = 0; i < 3; ++i) EXPECT_EQ(run(i == 1), "plain ");
}

}  // namespace
}  // namespace skerry::cuda
