// Attention for batches too large for a chain.
#include <algorithm>

#include "backends/cuda/attention/many_tokens.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int kPrepareWarps = 6, kWarpHeads = 4;

struct Prepare {
  Attention a;
  half* queries;
  bool skip_lone;
};

// A block for each token. It stores the keys and values, and writes the queries as f16.
template <int kSize>
__global__ __launch_bounds__(kPrepareWarps* kWarpSize,
                             kSize > 128 ? 2 : 4) void prepare(const __grid_constant__ Prepare p) {
  follow_previous_kernel();
  const Attention& a = p.a;
  const int token = blockIdx.x, position = a.positions[token];
  if (position < 0 || (p.skip_lone && a.alone(token))) return;
  const int page = a.page_of(a.sequences[token], position);
  const int query_tasks = divide_up(a.heads, kWarpHeads), kv_tasks = divide_up(a.kv_heads, kWarpHeads);
  for (int task = warp_index(); task < query_tasks + 2 * kv_tasks; task += kPrepareWarps) {
    const int kind = task < query_tasks              ? Attention::kQueries
                     : task < query_tasks + kv_tasks ? Attention::kKeys
                                                     : Attention::kValues;
    const int first = (kind == Attention::kQueries ? task : task - query_tasks - (kind - 1) * kv_tasks) * kWarpHeads;
    const int last = (kind == Attention::kQueries ? a.heads : a.kv_heads) - 1;
    const float* heads = a.inputs[kind].data + static_cast<size_t>(token) * a.inputs[kind].token_stride;
    const HeadTransform<kSize> transform(a, kind, token);
    typename HeadTransform<kSize>::Loaded loaded[kWarpHeads];
#pragma unroll
    for (int i = 0; i < kWarpHeads; ++i) loaded[i] = transform.load(heads + min(first + i, last) * a.size);
#pragma unroll
    for (int i = 0; i < kWarpHeads; ++i) {
      const int head = min(first + i, last);
      if (kind == Attention::kQueries) {
        half* query = p.queries + (static_cast<size_t>(token) * a.heads + head) * kSize;
        transform.apply(loaded[i], [&](int element, half value) { query[element] = value; });
      } else {
        unsigned char* slots = a.caches[kind - 1] + a.cache_offset(page, head, position, kSize);
        transform.apply(loaded[i],
                        [&](int element, half value) { cached_element<kSize>(slots, position, element) = value; });
      }
    }
  }
}

template <int kSize>
__global__ __launch_bounds__(RunAttender<kSize>::kThreads, 1) void attend_runs(const __grid_constant__ RunAttention p) {
  RunAttender<kSize> attender(p);
  follow_previous_kernel();
  attender.run();
}

}  // namespace

void lower(const AttentionStep& step, Lowering& lowering) {
  const Attention a = attention_of(step, lowering);
  const bool several_sequences = step.page_table.shape[0] > 1;
  visit_head_size(a.size, [&](auto size) {
    using Attender = RunAttender<size()>;
    half* queries = lowering.workspace<half>(static_cast<size_t>(a.tokens) * a.heads * size());
    lowering.launch(prepare<size()>, {dim3(a.tokens), kPrepareWarps * kWarpSize},
                    Prepare{a, queries, several_sequences});

    constexpr int kBarrierBytes = sizeof(typename Attender::Barriers);
    const int stages = std::min(kMaxTileStages, (lowering.card().shared_bytes - kBarrierBytes) / Attender::kStageBytes);
    const dim3 blocks(divide_up(a.tokens * a.group, Attender::kRows) * a.kv_heads);
    lowering.launch(attend_runs<size()>, {blocks, Attender::kThreads, stages * Attender::kStageBytes + kBarrierBytes},
                    RunAttention{a, queries, stages, several_sequences});
  });
  if (several_sequences) lower_lone_tokens(step, lowering);
}

}  // namespace skerry::cuda
