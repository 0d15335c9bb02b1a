// The warp that waits on global memory so that the others need not.
#pragma once

#include "backends/cuda/chain/problem.cuh"

namespace skerry::cuda {

class Keeper {
 public:
  SKERRY_DEVICE explicit Keeper(const Chain& chain) : chain_(chain), shared_(ChainShared::get()) {}

  SKERRY_DEVICE void run() const {
    for (int index = 0; index < kStepsAhead; ++index) describe(index, read(index));
    follow_previous_kernel();
    for (int index = 0; index + 1 < chain_.count; ++index) {
      const uint4 description = read(index + kStepsAhead);
      wait_idly(shared_.steps_finished_here, index + 1);
      if (lane_ == 0) {
        add_release(chain_.arrivals);
        wait_until_at_least(chain_.arrivals, (index + 1) * gridDim.x);
        shared_.steps_finished_everywhere = index + 1;
        if (blockIdx.x == 0) note_time(index);
      }
      __syncwarp();
      wait_idly(shared_.steps_streamed, index + 1);
      describe(index + kStepsAhead, description);
    }
    wait_idly(shared_.steps_finished_here, chain_.count);
    if (lane_ == 0 && atomicAdd(chain_.arrivals, 1) == chain_.count * gridDim.x - 1) {
      *chain_.arrivals = 0;
      ++*chain_.runs;
      note_time(chain_.count - 1);
    }
  }

 private:
  static constexpr int kVectors = sizeof(ChainStep) / sizeof(uint4);
  static_assert(kVectors <= kWarpSize);

  static SKERRY_DEVICE void wait_idly(const volatile int32_t& count, int target) {
    while (count < target) __nanosleep(100);
  }

  SKERRY_DEVICE void note_time(int index) const {
    if (chain_.step_times != nullptr) chain_.step_times[ChainShared::step(index).time_index] = nanoseconds();
  }

  SKERRY_DEVICE uint4 read(int index) const {
    return __ldg(reinterpret_cast<const uint4*>(chain_.steps + min(index, chain_.count - 1)) +
                 min(lane_, kVectors - 1));
  }

  SKERRY_DEVICE void describe(int index, uint4 description) const {
    if (index >= chain_.count) return;
    ChainStep& step = shared_.steps[index % kStepsAhead];
    if (lane_ < kVectors) reinterpret_cast<uint4*>(&step)[lane_] = description;
    __threadfence_block();
    __syncwarp();
    shared_.steps_described = index + 1;
    if (step.kind == ChainStep::Kind::attention) {
      for (const Heads& heads : step.attention.a.inputs) prefetch(heads.norm_weight, step.attention.a.size);
      prefetch(step.attention.a.sinks, step.attention.a.heads);
    } else if (step.kind == ChainStep::Kind::matvec) {
      prefetch(step.matvec.input.norm_weight, step.matvec.input.columns);
      for (const MatmulPart& part : step.matvec.outputs.parts) prefetch(part.bias, part.weights.rows);
      prefetch(step.matvec.experts.route.scales, step.matvec.experts.route.experts);
    } else if (step.kind == ChainStep::Kind::rowwise) {
      prefetch(step.rowwise.weight.data, step.rowwise.columns);
    }
  }

  // Between them, the blocks bring a small vector into L2.
  SKERRY_DEVICE void prefetch(const float* vector, int size) const {
    const int at = (lane_ * gridDim.x + blockIdx.x) * 8;
    if (vector != nullptr && at < size) prefetch_to_l2(vector + at);
  }

  const Chain& chain_;
  ChainShared& shared_;
  const int lane_ = lane_index();
};

}  // namespace skerry::cuda
