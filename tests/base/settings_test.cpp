#include "base/settings.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace skerry {
namespace {

// One test, since a process reads its settings once.
TEST(Settings, AreReadOnceAndZeroEmptyAndUnsetAreOff) {
  setenv("SKERRY_CUDA_NO_PINNED", "0", 1);
  setenv("SKERRY_CUDA_GRAPH_DEBUG", "", 1);
  unsetenv("SKERRY_CUDA_FORCE_SM80");
  setenv("SKERRY_CUDA_DISABLE_GRAPHS", "1", 1);
  setenv("HF_HOME", "/a folder/0", 1);

  EXPECT_FALSE(settings().cuda_no_pinned);
  EXPECT_FALSE(settings().cuda_graph_debug);
  EXPECT_FALSE(settings().cuda_force_sm80);
  EXPECT_TRUE(settings().cuda_disable_graphs);
  EXPECT_EQ(settings().hf_home.text, "/a folder/0");

  setenv("SKERRY_CUDA_NO_PINNED", "1", 1);
  unsetenv("HF_HOME");
  EXPECT_FALSE(settings().cuda_no_pinned);
  EXPECT_EQ(settings().hf_home.text, "/a folder/0");
}

}  // namespace
}  // namespace skerry
