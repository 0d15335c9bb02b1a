#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace skerry {

// The cores that this process may use: physical ones, within its affinity and its container's quota.
int usable_cores();

// The threads that can run at once: the logical processors of its affinity.
int usable_processors();

// Persistent threads, the caller among them. They spin briefly between jobs and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads = 0);  // 0 for usable_cores()
  ~ThreadPool();

  int size() const;

  // Calls task(index, thread) for each index below `count`, claimed dynamically, and returns when all are done.
  // The first exception is rethrown here, and skips the tasks not yet begun. A task must not call its own pool.
  //
  // This is also the barrier between the stages of a computation. It waits for the tasks and never for the threads, so
  // a thread that is asleep or descheduled holds up nothing, and back-to-back calls make no system call.
  void for_each(int64_t count, const std::function<void(int64_t index, int thread)>& task);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace skerry
