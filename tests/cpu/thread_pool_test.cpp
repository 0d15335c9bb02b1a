#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <latch>
#include <thread>
#include <vector>

#include "base/error.h"

namespace skerry {
namespace {

TEST(ThreadPool, RunsEachTaskOnceAndBeforeTheNextJob) {
  for (const int threads : {1, 2, 32}) {
    ThreadPool pool(threads);
    std::vector<int> runs(40), expected(40);
    std::vector<std::atomic<int>> inside(threads);
    for (int job = 0; job < 5000; ++job) {
      pool.for_each(job % 41, [&](int64_t index, int thread) {
        EXPECT_EQ(++inside.at(thread), 1);
        ++runs.at(index);
        --inside[thread];
      });
      for (int i = 0; i < job % 41; ++i) ++expected[i];
      ASSERT_EQ(runs, expected);
    }
  }
}

TEST(ThreadPool, WakesEverySleepingThread) {
  ThreadPool pool(4);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch all_here(4);
  std::vector<int> tasks(4);
  pool.for_each(4, [&](int64_t, int thread) {
    all_here.arrive_and_wait();
    ++tasks[thread];
  });
  EXPECT_EQ(tasks, std::vector(4, 1));
}

TEST(ThreadPool, RethrowsAndGoesOn) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.for_each(100, [](int64_t index, int) { require(index < 50, "too far"); }), Error);
  std::atomic<int64_t> sum = 0;
  pool.for_each(100, [&](int64_t index, int) { sum += index; });
  EXPECT_EQ(sum, 4950);
}

TEST(ThreadPool, RefusesAbsurdSizes) {
  EXPECT_THROW(ThreadPool(-1), Error);
  EXPECT_THROW(ThreadPool(1000000), Error);
}

}  // namespace
}  // namespace skerry
