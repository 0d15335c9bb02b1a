#pragma once

#include "graph/step.h"

namespace skerry {

// Joins the ranks that share a computation. Each has its own, and all make the same calls in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // One that only copies is never asked for a sum. The planner gathers the terms and adds them.
  virtual bool can_sum() const { return true; }

  // Whether run() only queues its work on a CUDA stream. Otherwise `in` must be ready, and `out` is when it returns.
  virtual bool is_queued() const { return false; }

  // `in` holds `count` values. Both lie in the memory of the rank's device.
  virtual void run(Collective kind, const float* in, float* out, size_t count, void* stream) = 0;
};

inline void run_collective(const CollectiveStep& step, const float* in, float* out, void* stream = nullptr) {
  step.communicator->run(step.kind, in, out, step.in.shape.elements(), stream);
}

// A plain struct from each rank, through a communicator of host memory.
template <class Facts>
std::vector<Facts> gather_facts(Communicator& ranks, const Facts& own) {
  static_assert(alignof(Facts) % alignof(float) == 0);
  std::vector<Facts> all(ranks.size());
  ranks.run(Collective::gather, reinterpret_cast<const float*>(&own), reinterpret_cast<float*>(all.data()),
            sizeof own / sizeof(float), nullptr);
  return all;
}

}  // namespace skerry
