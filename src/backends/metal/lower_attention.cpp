#include <algorithm>
#include <bit>

#include "backends/metal/lowering.h"
#include "base/math.h"

namespace skerry::metal {
namespace {

constexpr int64_t kFewTokens = 8;

// Decoding splits a sequence until there are enough SIMD-groups to fill a large GPU.
constexpr int64_t kWantedSimdgroups = 1024, kMaxSplits = 64;

msl::AttentionArguments arguments_of(const AttentionStep& step) {
  const Shape &cache = step.keys.shape, &table = step.page_table.shape;
  const auto token_stride = [](const Operand& x) { return x ? x.strides[0] : 0; };
  narrow(step.q.shape.rows());
  narrow(table[1] * cache[2]);
  return {.q_stride = token_stride(step.q),
          .k_stride = token_stride(step.k),
          .v_stride = token_stride(step.v),
          .slopes = {step.q.shape[1], step.max_bias},
          .tokens = narrow(step.q.shape[0]),
          .heads = narrow(step.q.shape[1]),
          .kv_heads = narrow(cache[1]),
          .size = narrow(cache[3]),
          .window = step.window,
          .pairs = step.rope_table ? narrow(step.rope_table.shape[1]) : 0,
          .pages = narrow(cache[0]),
          .page_shift = std::countr_zero(static_cast<uint64_t>(cache[2])),
          .table_rows = narrow(table[0]),
          .table_columns = narrow(table[1]),
          .stored_heads = step.k ? narrow(cache[1]) : 0,
          .key_mixing = step.key_mixing(),
          .value_mixing = step.value_mixing(),
          .blocks = step.mask ? narrow(step.mask.shape[1]) : 0,
          .block_shift = std::countr_zero(static_cast<uint32_t>(step.mask_block)),
          .has_q_norm = flag(step.q_norm.weight),
          .has_k_norm = flag(step.k_norm.weight),
          .has_v_norm = flag(step.v_norm.weight),
          .has_horizons = flag(step.horizons),
          .has_sinks = flag(step.sinks),
          .scale = step.scale * static_cast<float>(step.key_mixing()),
          .logit_cap = step.logit_cap,
          .q_epsilon = step.q_norm.epsilon,
          .k_epsilon = step.k_norm.epsilon,
          .v_epsilon = step.v_norm.epsilon,
          .rope = step.rope};
}

}  // namespace

void lower(const AttentionStep& step, Lowering& lowering) {
  require(step.page_table.shape.elements() > 0, "attention: metal needs a page table that is not empty");
  msl::AttentionArguments a = arguments_of(step);
  const bool few = step.single_tokens || a.tokens <= kFewTokens;
  // Only an f16 cache is sure to fit in halves.
  const bool halves = !few && step.keys.type == Type::F16 && step.values.type == Type::F16;
  const Type operand = halves ? Type::F16 : Type::F32;
  const Kernel::Macro key_format{"KEYS", format_name(step.keys.type)},
      value_format{"VALUES", format_name(step.values.type)};
  const Kernel::Macro query_type{"QUERY", operand_name(operand)}, size{"SIZE", std::to_string(a.size)};

  const int64_t rows = step.q.shape.rows(), sharing = a.heads / a.kv_heads;
  const Binding positions = lowering(step.positions), sequences = lowering(step.sequences),
                table = lowering(step.page_table);
  const Binding keys = lowering(step.keys), values = lowering(step.values), mask = lowering(step.mask);
  const Binding horizons = lowering(step.horizons), sinks = lowering(step.sinks), out = written(lowering(step.out));
  const Binding queries = lowering.workspace((rows + msl::kQueryTile) * a.size, byte_size(operand, 1));
  const Binding factors = lowering.workspace(rows);
  lowering.launch(
      {"prepare_heads", {key_format, value_format, query_type}},
      {{divide_up(a.heads + 2 * a.stored_heads, msl::kSimdgroups), a.tokens}}, a,
      {positions, sequences, table, lowering(step.q), lowering(step.k), lowering(step.v), lowering(step.q_norm.weight),
       lowering(step.k_norm.weight), lowering(step.v_norm.weight), lowering(step.rope_table),
       step.k ? written(keys) : Binding{}, step.k ? written(values) : Binding{}, written(queries), written(factors)});

  if (!few) {
    const Grid tiles{divide_up(a.tokens * sharing, msl::kQueryTile), a.kv_heads, divide_up(a.size, msl::kSlab)};
    const size_t shared_bytes = halves ? sizeof(msl::AttentionTiles<uint16_t>) : sizeof(msl::AttentionTiles<float>);
    lowering.launch({"attend_many", {key_format, value_format, query_type, size}}, {tiles, msl::kThreads, shared_bytes},
                    a, {positions, sequences, table, horizons, keys, values, queries, factors, sinks, out, mask});
    return;
  }
  const int64_t fours = a.kv_heads * divide_up(sharing, msl::kHeadsTogether);
  a.splits = narrow(std::min(divide_up(kWantedSimdgroups, a.tokens * fours), kMaxSplits));
  const Binding softmaxes = lowering.workspace(rows * a.splits, sizeof(msl::SplitSoftmax));
  const Binding sums = lowering.workspace(rows * a.splits * a.size);
  const int simdgroups = std::min(a.splits, msl::kSimdgroups);
  lowering.launch(
      {"attend_few", {key_format, value_format, size}},
      {{divide_up(a.splits, msl::kSimdgroups), fours, a.tokens}, simdgroups * msl::kLanes}, a,
      {positions, sequences, table, horizons, keys, values, queries, written(softmaxes), written(sums), mask});
  lowering.launch({"merge_splits"}, {{rows}}, a, {softmaxes, sums, sinks, out});
}

void lower(const BlockScoresStep& step, Lowering& lowering) {
  require(step.page_table.shape.elements() > 0, "block_scores: metal needs a page table that is not empty");
  const msl::AttentionArguments a = arguments_of(
      {.q = step.q, .keys = step.keys, .page_table = step.page_table, .mask = step.out, .mask_block = step.block});
  lowering.launch({"block_scores", {{"SIZE", std::to_string(a.size)}}},
                  {{divide_up(a.blocks, msl::kThreads), a.tokens}}, a,
                  {lowering(step.positions), lowering(step.sequences), lowering(step.page_table), lowering(step.keys),
                   lowering(step.q), written(lowering(step.out))});
}

}  // namespace skerry::metal
