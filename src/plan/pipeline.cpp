#include "plan/pipeline.h"

#include <algorithm>

namespace skerry {

Pipeline::~Pipeline() {
  for (const Job& job : jobs_) job.ended.wait();
}

void Pipeline::start(SplitPlan& plan) {
  const std::scoped_lock lock(mutex_);
  Job& job = jobs_.emplace_back(Job{plan});
  try {
    job.ended = std::async(std::launch::async, [this, &job] { run(job); });
  } catch (...) {
    jobs_.pop_back();
    throw;
  }
}

bool Pipeline::is_running(const SplitPlan& plan) const {
  return std::ranges::any_of(jobs_, [&](const Job& job) { return &job.plan == &plan; });
}

void Pipeline::wait(size_t running) {
  std::exception_ptr failure;
  while (jobs_.size() > (failure ? 0 : running)) {
    try {
      jobs_.front().ended.get();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    jobs_.pop_front();
  }
  if (failure) std::rethrow_exception(failure);
}

// A split with no cache, such as the look-up of tied embeddings on the last device, need not wait its turn.
bool Pipeline::may_run(const Job& job) const {
  const Split& next = job.plan.splits()[job.done];
  if (std::ranges::count(busy_sites_, next.site) > 0) return false;
  for (auto earlier = jobs_.begin(); next.has_caches && &*earlier != &job; ++earlier) {
    for (const Split& split : earlier->plan.splits().subspan(earlier->done)) {
      if (split.site == next.site && split.has_caches) return false;
    }
  }
  return true;
}

void Pipeline::run(Job& job) {
  const std::span<const Split> splits = job.plan.splits();
  std::exception_ptr failure;
  std::unique_lock lock(mutex_);
  while (job.done < splits.size()) {
    changed_.wait(lock, [&] { return may_run(job); });
    const int site = busy_sites_.emplace_back(splits[job.done].site);
    lock.unlock();
    try {
      job.plan.run_split(job.done);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    std::erase(busy_sites_, site);
    job.done = failure ? splits.size() : job.done + 1;
    changed_.notify_all();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace skerry
