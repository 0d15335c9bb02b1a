#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>

#include "plan/split_plan.h"

namespace skerry {

// Runs plans over the same devices at once, so that the first device starts on one while the second still has the last.
// Each device runs one split at a time, and its caches are written in the order in which the plans were started.
class Pipeline {
 public:
  Pipeline() = default;
  Pipeline(const Pipeline&) = delete;
  ~Pipeline();

  // The plan's inputs must then be left alone while it is_running().
  void start(SplitPlan& plan);
  bool is_running(const SplitPlan& plan) const;

  // Waits until no more than so many plans are running. A plan's Error comes out here, once they have all ended.
  void wait(size_t running = 0);
  bool empty() const { return jobs_.empty(); }

 private:
  struct Job {
    SplitPlan& plan;
    size_t done = 0;  // of its splits
    std::future<void> ended;
  };

  void run(Job& job);
  bool may_run(const Job& job) const;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;  // only the owner's thread adds and removes them
  std::vector<int> busy_sites_;
};

}  // namespace skerry
