// Attention for batches too large for a chain: store the keys and values, then attend for runs and for lone tokens.
#include "backends/cuda/attention/many_tokens.cuh"
#include "backends/cuda/attention/one_token.cuh"

namespace skerry::cuda {
namespace {

constexpr int kPrepareWarps = 8, kLoneWarps = 4, kLoneBlocksPerMultiprocessor = 4;

struct Prepare {
  Attention a;
  half* queries;
};

// A warp for each head of q, k and v.
template <int kSize>
__global__ void prepare(const __grid_constant__ Prepare p) {
  follow_previous_kernel();
  const Attention& a = p.a;
  const int token = blockIdx.x, head = blockIdx.y * kPrepareWarps + warp_index(), position = a.positions[token];
  if (head < a.heads)
    return a.prepare_head<kSize>(a.q, true, token, head,
                                 p.queries + (static_cast<size_t>(token) * a.heads + head) * a.size);
  if (position < 0 || head >= a.heads + 2 * a.kv_heads) return;
  const bool is_key = head < a.heads + a.kv_heads;
  const int kv_head = (head - a.heads) % a.kv_heads;
  const size_t offset = a.cache_offset(a.page_of(a.sequences[token], position), kv_head, position);
  a.prepare_head<kSize>(is_key ? a.k : a.v, is_key, token, kv_head, (is_key ? a.keys : a.values) + offset);
}

template <int kSize>
__global__ __launch_bounds__(kWarpgroupSize, RunAttender<kSize>::kBlocksPerMultiprocessor) void attend_runs(
    const __grid_constant__ RunAttention p) {
  follow_previous_kernel();
  RunAttender<kSize>(p).run();
}

template <int kSize>
__global__ __launch_bounds__(kLoneWarps* kWarpSize, kSize > 128 ? 2 : kLoneBlocksPerMultiprocessor) void attend_lone(
    const __grid_constant__ TokenAttention p) {
  __shared__ TokenAttentionShared<kLoneWarps> shared;
  follow_previous_kernel();
  TokenAttender<kSize, kLoneWarps> attender(p, shared, blockIdx.x);
  if (!attender.has_work() || attender.is_padding() || !p.a.alone(attender.token())) return;
  attender.prefetch();
  attender.template run<false>();
}

}  // namespace

void lower(const AttentionStep& step, Lowering& lowering) {
  const Attention a = attention_of(step, lowering);
  half* queries = lowering.workspace<half>(step.out.shape.elements());
  const int most_lone = std::min(step.page_table.shape[0], step.q.shape[0]);
  visit_head_size(a.size, [&](auto size) {
    const dim3 head_warps(a.tokens, divide_up(a.heads + 2 * a.kv_heads, kPrepareWarps));
    lowering.launch(prepare<size()>, {head_warps, kPrepareWarps * kWarpSize}, Prepare{a, queries});

    const dim3 row_blocks(divide_up(a.tokens * (a.heads / a.kv_heads), kBlockRows) * a.kv_heads);
    lowering.launch(attend_runs<size()>, {row_blocks, kWarpgroupSize, RunAttender<size()>::kSharedBytes},
                    RunAttention{a, queries, most_lone > 1});
    if (most_lone == 1) return;

    const int resident = lowering.card().multiprocessors * kLoneBlocksPerMultiprocessor;
    const TokenAttention lone = token_attention_of(step, resident / (most_lone * a.kv_heads), lowering);
    lowering.launch(attend_lone<size()>, {dim3(lone.slots()), kLoneWarps * kWarpSize}, lone);
  });
}

}  // namespace skerry::cuda
