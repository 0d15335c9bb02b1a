// A launch is a step made ready to run: it cuts the work into tasks, and calls the kernels on them.
#pragma once

#include <algorithm>
#include <array>
#include <functional>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/memory.h"
#include "base/math.h"
#include "base/thread_pool.h"
#include "graph/step.h"

namespace skerry::cpu {

inline bool in_bands(const Operand& matrix) {
  return matrix.variable && static_cast<const CpuBuffer&>(*matrix.variable->buffer).in_bands;
}

// What a launch runs in.
struct Frame {
  ThreadPool& pool;
  const Kernels& kernels;
  std::byte *inputs, *outputs, *scratch;
  std::byte* shared;  // Launch::shared_bytes, which last until the step ends
  std::byte* own;     // Launch::thread_bytes for each thread
  size_t own_stride;

  // Null for an absent operand.
  template <class T = float>
  T* at(const Operand& operand) const {
    return reinterpret_cast<T*>(operand ? base(operand) + operand.offset : nullptr);
  }

  template <class T = float>
  T* thread_memory(int thread) const {
    return reinterpret_cast<T*>(own + thread * own_stride);
  }

  // By reference, a std::function allocates nothing.
  template <class Task>
  void for_each(int64_t count, const Task& task) const {
    pool.for_each(count, std::cref(task));
  }

  // Calls task(begin, end, thread) on pieces of [0, count), each big enough to be worth handing to another thread.
  // `cost` is the work for one index, in elements.
  template <class Task>
  void for_ranges(int64_t count, int64_t cost, const Task& task) const {
    constexpr int64_t kTaskElements = 16384;
    const int64_t step = divide_up(kTaskElements, std::max<int64_t>(cost, 1));
    for_each(divide_up(count, step),
             [&](int64_t i, int thread) { task(i * step, std::min(count, (i + 1) * step), thread); });
  }

  // out = rms_norm(x) * weight
  void normalise(const FusedNorm& norm, const float* x, int64_t count, float* out) const {
    kernels.map_row(portable::RmsNorm{norm.epsilon}, &x, count, out);
    kernels.map(portable::Multiply{}, std::array<const float*, 2>{out, at(norm.weight)}.data(), count, out);
  }

 private:
  std::byte* base(const Operand& operand) const {
    if (operand.region == Region::variable) return static_cast<CpuBuffer&>(*operand.variable->buffer).bytes.get();
    return operand.region == Region::inputs ? inputs : operand.region == Region::outputs ? outputs : scratch;
  }
};

struct Launch {
  std::function<void(const Frame&)> run;
  size_t shared_bytes = 0, thread_bytes = 0;
};

// What a launch may be fitted to.
struct Machine {
  const Kernels& kernels;
  int threads;
};

Launch make_launch(const MapStep& step, const Machine& machine);
Launch make_launch(const IndexStep& step, const Machine& machine);
Launch make_launch(const RowStep& step, const Machine& machine);
Launch make_launch(const MoveStep& step, const Machine& machine);
Launch make_launch(const ScanStep& step, const Machine& machine);
Launch make_launch(const CastStep& step, const Machine& machine);
Launch make_launch(const CumsumStep& step, const Machine& machine);
Launch make_launch(const SortStep& step, const Machine& machine);
Launch make_launch(const ProductStep& step, const Machine& machine);
Launch make_launch(const GetRowsStep& step, const Machine& machine);
Launch make_launch(const MatmulStep& step, const Machine& machine);
Launch make_launch(const ExpertsStep& step, const Machine& machine);
Launch make_launch(const RouteStep& step, const Machine& machine);
Launch make_launch(const AttentionStep& step, const Machine& machine);
Launch make_launch(const BlockScoresStep& step, const Machine& machine);
Launch make_launch(const DeltaNetStep& step, const Machine& machine);
Launch make_launch(const SampleStep& step, const Machine& machine);
Launch make_launch(const CollectiveStep& step, const Machine& machine);

}  // namespace skerry::cpu
