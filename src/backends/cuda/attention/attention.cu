// Attention for batches too large for a chain.
#include <algorithm>

#include "backends/cuda/attention/many_tokens.cuh"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int kPrepareWarps = 6;

struct Prepare {
  Attention a;
  uint16_t* queries;
  bool skip_lone;
};

// A block for each token. It stores the keys and values, and writes the queries as the tensor cores take them.
template <int kSize, bool kPlain>
__global__ __launch_bounds__(kPrepareWarps* kWarpSize,
                             kSize > 128 || !kPlain ? 2 : 4) void prepare(const __grid_constant__ Prepare p) {
  constexpr int kParts = HeadTransform<kSize>::kParts, kWarpHeads = kPlain && kSize <= 128 ? 4 : 2;
  follow_previous_kernel();
  const Attention& a = p.a;
  const int token = blockIdx.x, position = a.positions[token];
  if (position < 0 || (p.skip_lone && a.alone(token))) return;
  const int page = a.page_of(a.sequences[token], position);
  const int query_tasks = divide_up(a.heads, kWarpHeads), kv_tasks = a.stores ? divide_up(a.kv_heads, kWarpHeads) : 0;
  for (int index = warp_index(); index < (query_tasks + 2 * kv_tasks) * kParts; index += kPrepareWarps) {
    const int task = index / kParts;
    const int kind = task < query_tasks              ? Attention::kQueries
                     : task < query_tasks + kv_tasks ? Attention::kKeys
                                                     : Attention::kValues;
    const int first = (kind == Attention::kQueries ? task : task - query_tasks - (kind - 1) * kv_tasks) * kWarpHeads;
    const int last = (kind == Attention::kQueries ? a.heads : a.kv_heads) - 1;
    const float* heads = a.inputs[kind].data + static_cast<size_t>(token) * a.inputs[kind].token_stride;
    const HeadTransform<kSize> transform(a, kind, token, index % kParts, lane_index());
    typename HeadTransform<kSize>::Loaded loaded[kWarpHeads];
#pragma unroll
    for (int i = 0; i < kWarpHeads; ++i) loaded[i] = transform.load(heads + min(first + i, last) * a.size);
#pragma unroll
    for (int i = 0; i < kWarpHeads; ++i) {
      const int head = min(first + i, last);
      const float squares =
          kParts > 1 ? transform.wide_squares(a, heads + head * a.size, lane_index(), [](float x) { return x; }) : 0;
      if (kind == Attention::kQueries) {
        uint16_t* query = p.queries + (static_cast<size_t>(token) * a.heads + head) * kSize;
        transform.apply(loaded[i], squares, a.mixing<kPlain>(kind),
                        [&](int column, float x) { query[column] = element_bits(a.type<kPlain>(0), x); });
      } else {
        unsigned char* group = a.group_of(kind - 1, page, head, position);
        transform.apply(loaded[i], squares, a.mixing<kPlain>(kind), [&](int column, float x) {
          encode_block(a.type<kPlain>(kind - 1), position, column, x,
                       [&](int offset, uint16_t bits) { *reinterpret_cast<uint16_t*>(group + offset) = bits; });
        });
      }
    }
  }
}

template <class Attender>
__global__ __launch_bounds__(Attender::kThreads, 1) void attend_runs(const __grid_constant__ RunAttention p) {
  Attender attender(p);
  follow_previous_kernel();
  attender.run();
}

template <int kSize, Type kType, bool kPlain>
void lower_runs(const Attention& a, bool skip_lone, Lowering& lowering) {
  using Attender = RunAttender<kSize, kType, kPlain>;
  auto* queries = lowering.workspace<uint16_t>(static_cast<size_t>(a.tokens) * a.heads * kSize);
  lowering.launch(prepare<kSize, kPlain>, {dim3(a.tokens), kPrepareWarps * kWarpSize}, Prepare{a, queries, skip_lone});

  RunAttention p{.a = a, .queries = queries, .skip_lone = skip_lone};
  const int positions = tile_positions(kSize, lowering.card().code_version == 90);
  p.key_bytes = round_up(positions * a.slot_bytes[0], kAtomBytes);
  p.stage_bytes = p.key_bytes + round_up(positions * a.slot_bytes[1], kAtomBytes);
  p.widened_bytes = std::ranges::count_if(a.types, is_quantised) * positions * kSize * 2;
  const int rest = p.widened_bytes + Attender::exchange_bytes(positions) + sizeof(TileBarriers);
  p.stages = std::min(kMaxTileStages, (lowering.card().shared_bytes - rest) / p.stage_bytes);
  require(p.stages >= 2, "this GPU has too little shared memory: {} bytes a block", lowering.card().shared_bytes);
  const dim3 blocks(divide_up(a.tokens * a.group, Attender::kRows) * a.kv_heads);
  lowering.launch(attend_runs<Attender>, {blocks, Attender::kThreads, p.stages * p.stage_bytes + rest}, p);
}

const float* slopes_of(const AttentionStep& step, Lowering& lowering) {
  if (step.max_bias == 0) return nullptr;
  const portable::AlibiSlopes alibi{step.q.shape[1], step.max_bias};
  std::vector<float> slopes(alibi.heads);
  for (int64_t i = 0; i < alibi.heads; ++i) slopes[i] = alibi.at<double>({{0, i, 0, 0}}) * kLog2E;
  return lowering.table(slopes);
}

}  // namespace

Attention attention_of(const AttentionStep& step, Lowering& lowering) {
  const auto heads = [&](const Operand& x, const FusedNorm& norm) {
    return Heads{lowering.address<float>(x), lowering.address<float>(norm.weight), norm.epsilon,
                 static_cast<int32_t>(x ? x.strides[0] : 0)};
  };
  Attention a{{heads(step.q, step.q_norm), heads(step.k, step.k_norm), heads(step.v, step.v_norm)},
              {lowering.address<unsigned char>(step.keys), lowering.address<unsigned char>(step.values)}};
  a.positions = lowering.address<int32_t>(step.positions);
  a.sequences = lowering.address<int32_t>(step.sequences);
  a.page_table = lowering.address<int32_t>(step.page_table);
  a.rope_table = lowering.address<float2>(step.rope_table);
  a.horizons = lowering.address<int32_t>(step.horizons);
  a.sinks = lowering.address<float>(step.sinks);
  a.slopes = slopes_of(step, lowering);
  a.out = lowering.address<float>(step.out);
  a.tokens = step.q.shape[0];
  a.heads = step.q.shape[1];
  a.kv_heads = step.keys.shape[1];
  a.group = a.heads / a.kv_heads;
  a.size = step.q.shape[2];
  a.types[0] = step.keys.type, a.types[1] = step.values.type;
  for (int i = 0; i < 2; ++i) a.slot_bytes[i] = cached_bytes(a.types[i], padded_head_size(a.size));
  a.page_shift = __builtin_ctzll(step.keys.shape[2]);
  a.table_width = step.page_table.shape[1];
  a.window = step.window;
  a.rope_pairs = step.rope_table ? step.rope_table.shape[1] : 0;
  a.rope = step.rope;
  a.key_mixing = step.key_mixing();
  a.mask = lowering.address<float>(step.mask);
  a.mask_width = step.mask ? step.mask.shape[1] : 0;
  a.mask_shift = static_cast<int8_t>(__builtin_ctz(step.mask_block));
  a.score_scale = std::max(step.scale * kLog2E * a.key_mixing, 1e-30f);  // or a hidden score would be NaN
  a.cap = step.logit_cap * kLog2E;
  a.bends = step.logit_cap != 0 || step.max_bias != 0;
  a.stores = static_cast<bool>(step.k);
  return a;
}

void lower(const AttentionStep& step, Lowering& lowering) {
  const Attention a = attention_of(step, lowering);
  const bool several_sequences = step.page_table.shape[0] > 1;
  visit_head_size(a.size, [&](auto size) {
    const auto lower_with = a.is_plain() && !step.horizons ? lower_runs<size(), Type::F16, true>
                            : step.keys.type == Type::BF16 ? lower_runs<size(), Type::BF16, false>
                                                           : lower_runs<size(), Type::F16, false>;
    lower_with(a, several_sequences, lowering);
  });
  if (several_sequences) lower_lone_tokens(step, lowering);
}

}  // namespace skerry::cuda
