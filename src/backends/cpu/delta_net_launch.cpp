// A task takes one head through one sequence's tokens. Heads share channels, so the history changes only afterwards.
#include <algorithm>
#include <vector>

#include "backends/cpu/kernels/delta_head.h"
#include "backends/cpu/launch.h"
#include "graph/delta_batch.h"

namespace skerry::cpu {
namespace {

class DeltaNet {
 public:
  explicit DeltaNet(const DeltaNetStep& step) : step_(step), sizes_(step), runs_(sizes_.tokens) {}

  void operator()(const Frame& frame) {
    const int32_t* positions = frame.at<int32_t>(step_.positions);
    find_delta_runs(step_, positions, frame.at<int32_t>(step_.sequences), frame.at<int32_t>(step_.slots), runs_);
    const int64_t width = sizes_.heads * sizes_.size;
    for (int64_t token = 0; token < sizes_.tokens; ++token) {
      if (positions[token] < 0) std::fill_n(frame.at(step_.out) + token * width, width, 0.0f);
    }
    frame.for_each(std::ssize(runs_) * sizes_.heads, [&](int64_t task, int thread) {
      DeltaHead& head = *frame.thread_memory<DeltaHead>(thread);
      describe(frame, runs_[task / sizes_.heads], task % sizes_.heads, head);
      frame.kernels.delta_net(head);
    });
    frame.for_each(std::ssize(runs_), [&](int64_t i, int) {
      store_delta_history(step_, runs_[i], frame.at(step_.x), frame.at(step_.history));
    });
  }

 private:
  void describe(const Frame& frame, const DeltaRun& run, int64_t index, DeltaHead& head) const {
    const auto rows = [&](const Operand& all, int64_t column) {
      return all ? DeltaHead::Rows{frame.at(all) + run.first_token * all.strides[0] + column, all.strides[0]}
                 : DeltaHead::Rows{};
    };
    const auto state = [&](int64_t slot) {
      return frame.at(step_.state) + (slot * sizes_.heads + index) * sizes_.size * sizes_.n;
    };
    head.tokens = run.tokens;
    head.size = static_cast<int>(sizes_.size);
    head.n = static_cast<int>(sizes_.n);
    head.taps = static_cast<int>(sizes_.taps);
    std::ranges::copy(std::array{sizes_.q(index), sizes_.k(index), sizes_.v(index)}, head.channels);
    head.x = rows(step_.x, 0);
    head.decay = rows(step_.decay, index);
    head.beta = rows(step_.beta, index);
    head.gate = rows(step_.gate, index * sizes_.size);
    for (int age = 1; age < head.taps; ++age) {
      head.past[age - 1] = delta_input(step_, run, -age, nullptr, frame.at(step_.history));
    }
    head.weights = frame.at(step_.taps);
    head.norm = frame.at(step_.norm.weight);
    head.rate = frame.at(step_.rates)[index];
    head.decay_bias = frame.at(step_.decay_bias)[index];
    head.epsilon = step_.norm.epsilon;
    head.from = run.position == 0 ? nullptr : state(run.from);
    head.to = state(run.to);
    head.out_stride = sizes_.heads * sizes_.size;
    head.out = frame.at(step_.out) + run.first_token * head.out_stride + index * sizes_.size;
  }

  DeltaNetStep step_;
  DeltaSizes sizes_;
  std::vector<DeltaRun> runs_;  // never grows past its first size
};

}  // namespace

Launch make_launch(const DeltaNetStep& step, const Machine&) { return {DeltaNet(step), 0, sizeof(DeltaHead)}; }

}  // namespace skerry::cpu
