// A block's part of the small steps that would otherwise cut a chain in two.
#pragma once

#include "backends/cuda/chain/problem.cuh"

namespace skerry::cuda {

SKERRY_DEVICE void run_rowwise(const ChainStep& step, const Worker& worker) {
  constexpr int kHeld = 4;
  static_assert(kChainRowColumns == 4 * kHeld * kWorkerThreads);
  const Rowwise& p = step.rowwise;
  const int token = gridDim.x - 1 - blockIdx.x, thread = thread_index_here();  // the last blocks have least else to do
  if (token >= p.tokens) return;
  const bool normed = p.weight.data != nullptr;
  const auto each = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (const int column = 4 * (i * kWorkerThreads + thread); column < p.columns) visit(i, column);
    }
  };
  const auto at = [&](const Rowwise::Rows& rows, int column) {
    return reinterpret_cast<const float4*>(rows.data + static_cast<size_t>(token) * rows.stride + column);
  };

  float4 x[kHeld] = {}, weight[kHeld] = {}, other[kHeld] = {};
  each([&](int i, int column) {
    other[i] = __ldcg(at(p.other, column));
    if (normed) weight[i] = __ldcg(at(p.weight, column));
  });
  Receiver receiver(step.received, worker.runs);
  do {
    each([&](int i, int column) { x[i] = load_relaxed(at(p.x, column)); });
    each([&](int i, int) { x[i] = receiver.open(x[i]); });
  } while (receiver.must_retry());

  if (normed) {
    float* of_warp = ChainShared::floats(0);
    float squares = 0;
    each([&](int i, int) { squares += sum_of_squares(x[i]); });
    of_warp[worker.index] = warp_reduce(squares, Sum{});
    sync_first<kWorkerThreads>();
    squares = warp_reduce<16>(thread % 16 < kWorkers ? of_warp[thread % 16] : 0.0f, Sum{});
    const float factor = portable::RmsNorm{p.epsilon}.finish<float>({{squares}}, p.columns, 1);
    each([&](int i, int) { x[i] = other[i] + x[i] * factor * weight[i]; });
  } else {
    each([&](int i, int) { x[i] = apply(portable::Glu{}, other[i], x[i]); });
  }
  const Sender sender(step.sent, worker.runs);
  each([&](int i, int column) {
    sender.send(token * p.columns + column, x[i]);
    __stcg(reinterpret_cast<float4*>(p.out + token * p.columns + column), x[i]);
  });
}

}  // namespace skerry::cuda
