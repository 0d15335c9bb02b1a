#include "base/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <fstream>
#include <mutex>
#include <numeric>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#if defined(__linux__)
#include <sched.h>
#endif

#include "base/error.h"
#include "base/system.h"

namespace skerry {
namespace {

constexpr int kMaxThreads = 4096;
constexpr size_t kCacheLine = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Where threads wait for a condition on atomics: they spin, then offer their core to others, then sleep.
class WaitingRoom {
 public:
  template <class Condition>
  void wait(Condition ready) {
    using namespace std::chrono_literals;
    using Clock = std::chrono::steady_clock;
    if (ready()) return;
    // The longer time covers the host's work between two tokens.
    for (const auto start = Clock::now(); Clock::now() - start < 500us;) {
      for (int i = 0; i < 64; ++i) {
        if (ready()) return;
        relax();
      }
      if (Clock::now() - start > 30us) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    woken_.wait(lock, ready);
    --sleepers_;
  }

  // Call after making the condition true.
  void wake() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    woken_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
};

std::vector<int> allowed_processors() {
  std::vector<int> processors;
#if defined(__linux__)
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) processors.push_back(cpu);
    }
    return processors;
  }
#endif
  processors.resize(std::max(std::thread::hardware_concurrency(), 1u));
  std::iota(processors.begin(), processors.end(), 0);
  return processors;
}

// Where the system does not name a processor's siblings, it counts as a core.
int physical_cores() {
  std::set<std::string> cores;
  for (const int cpu : allowed_processors()) {
    std::string siblings = std::to_string(cpu);
    std::ifstream("/sys/devices/system/cpu/cpu" + siblings + "/topology/thread_siblings_list") >> siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

}  // namespace

int usable_cores() {
  static const int cores = std::max(1, std::min(physical_cores(), quota_cores().value_or(kMaxThreads)));
  return cores;
}

int usable_processors() { return static_cast<int>(allowed_processors().size()); }

struct ThreadPool::State {
  // A thread that takes `unclaimed` down from a positive value owns a task, so the job cannot end under it and it may
  // read `task` and `count`.
  alignas(kCacheLine) std::atomic<int64_t> unclaimed = 0;
  const std::function<void(int64_t, int)>* task = nullptr;
  int64_t count = 0;
  std::atomic<bool> failed = false, stopping = false;
  alignas(kCacheLine) std::atomic<int64_t> unfinished = 0;

  alignas(kCacheLine) WaitingRoom idle;
  WaitingRoom finishing;
  std::exception_ptr error;
  std::mutex caller;
  std::vector<std::thread> workers;

  void work(int thread) {
    int64_t done = 0;
    for (int64_t left; (left = unclaimed.fetch_sub(1)) > 0; ++done) {
      try {
        if (!failed) (*task)(count - left, thread);
      } catch (...) {
        if (!failed.exchange(true)) error = std::current_exception();
      }
    }
    if (done > 0 && unfinished.fetch_sub(done) == done) finishing.wake();
  }

  void serve(int thread) {
    while (!stopping) {
      idle.wait([&] { return unclaimed > 0 || stopping; });
      work(thread);
    }
  }

  ~State() {
    stopping = true;
    idle.wake();
    for (std::thread& worker : workers) worker.join();
  }
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  require(threads >= 0 && threads <= kMaxThreads, "threads: expected at most {}, or 0 for all cores, got {}",
          kMaxThreads, threads);
  if (threads == 0) threads = usable_cores();
  for (int thread = 1; thread < threads; ++thread) {
    try {
      state_->workers.emplace_back(&State::serve, state_.get(), thread);
    } catch (const std::system_error&) {
      fail("cannot start {} threads: memory, or the limit on processes, has run out; ask for fewer", threads);
    }
  }
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::size() const { return static_cast<int>(state_->workers.size()) + 1; }

void ThreadPool::for_each(int64_t count, const std::function<void(int64_t, int)>& task) {
  State& state = *state_;
  const std::lock_guard lock(state.caller);
  if (count <= 1 || state.workers.empty()) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  state.task = &task;
  state.count = count;
  state.unfinished.store(count, std::memory_order_relaxed);
  state.unclaimed = count;
  state.idle.wake();
  state.work(0);
  state.finishing.wait([&] { return state.unfinished == 0; });
  if (state.failed) {
    state.failed = false;
    std::rethrow_exception(std::exchange(state.error, nullptr));
  }
}

}  // namespace skerry
