// A block's part of a delta net over single tokens: whole heads, one after another.
#pragma once

#include "backends/cuda/chain/problem.cuh"
#include "backends/cuda/delta/learner.cuh"

namespace skerry::cuda {

// The streamer calls this, well ahead of the workers.
SKERRY_DEVICE void prefetch_heads(const DeltaNet& p) {
  for (int item = blockIdx.x; item < p.tokens * p.heads; item += gridDim.x) {
    const TokenRun run = p.run_at(item / p.heads);
    if (run.tokens > 0) prefetch_head<kWarpSize>(p, run, item % p.heads, lane_index());
  }
}

SKERRY_DEVICE void learn_heads(const ChainStep& step, const Worker& worker) {
  const DeltaNet& p = step.delta_net;
#pragma unroll 1
  for (int item = blockIdx.x; item < p.tokens * p.heads; item += gridDim.x) {
    const int token = item / p.heads, head = item % p.heads;
    const auto output = [&](float value) {
      if (threadIdx.x >= p.size) return;
      Sender(step.sent, worker.runs).send(item * p.size + threadIdx.x, value);
      __stcg(p.result(token, head) + threadIdx.x, value);
    };
    const TokenRun run = p.run_at(token);
    if (run.tokens == 0) {
      output(0);
      continue;
    }
    HeadLearner<kWorkerThreads> learner(p, run, head, *reinterpret_cast<LearnerShared*>(ChainShared::area()));
    Receiver receiver(step.received, worker.runs);
    HeadLearner<kWorkerThreads>::Token values;
    do {
      values = learner.read(token, [](const float* at) { return load_relaxed(at); });
      values = {receiver.open(values.x), receiver.open(values.gate), receiver.open(values.decay),
                receiver.open(values.beta)};
    } while (receiver.must_retry());
    output(learner.learn(values));
    learner.store_state();
    learner.store_history();
  }
}

}  // namespace skerry::cuda
