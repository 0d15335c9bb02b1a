#include "engine/step_graph.h"

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "engine/sequence.h"
#include "engine/special_inputs.h"

namespace skerry {
namespace {

constexpr int kFewestAdjustments = 16;

int round_to_power(int count) { return count == 0 ? 0 : std::bit_ceil(static_cast<unsigned>(count)); }

Bucket padded(Bucket exact) {
  Bucket bucket = exact;
  bucket.tokens = round_to_bucket(exact.tokens);
  // Beside a prompt, sequences and rows cost little, and fine steps in three sizes at once would make many plans.
  const auto pad = [&](int count) {
    return count == exact.tokens ? bucket.tokens : std::min(round_to_power(count), bucket.tokens);
  };
  bucket.sequences = pad(exact.sequences);
  bucket.rows = pad(exact.rows);
  bucket.single_tokens = exact.sequences == exact.tokens;
  bucket.selects_rows = exact.rows > 0 && exact.rows < exact.tokens;
  bucket.adjustments = round_to_power(exact.adjustments);
  bucket.alternatives = round_to_power(exact.alternatives);
  return bucket;
}

template <class T>
constexpr int64_t kWords = sizeof(T) / sizeof(int32_t);

}  // namespace

int round_to_bucket(int count) { return round_up(count, std::max(round_to_power(count) / 16, 1)); }

Bucket Bucket::of(std::span<const Chunk> chunks) {
  Bucket exact{.sequences = static_cast<int>(chunks.size())};
  for (const Chunk& chunk : chunks) {
    exact.tokens += chunk.count;
    exact.rows += chunk.rows;
    const Request& request = chunk.sequence->request;
    exact.drafts = chunk.draft.by_drafter;
    exact.rolls_back = !exact.drafts && chunk.draft.spare_slot != HeldState::kNone;
    if (exact.drafts) {
      exact.returns_logits |= request.on_draft != nullptr;
    } else if (chunk.end() > chunk.sequence->next_logits) {
      (request.wants_hidden ? exact.returns_hidden : exact.returns_logits) = true;
    }
    exact.embeds |= !exact.drafts && has_embedded_rows(chunk);
    if (chunk.draws) {
      const Draft& draft = chunk.sequence->draft;
      exact.adjustments =
          std::max({exact.adjustments, kFewestAdjustments, chunk.sequence->sampler->adjustment_bound(draft.size())});
      exact.masked |= chunk.sequence->constraint.masks() || std::ranges::any_of(draft.constraints, &Constraint::masks);
      if (request.on_logprobs && !exact.drafts)
        exact.alternatives = std::max({exact.alternatives, request.alternatives, 1});
    }
  }
  return padded(exact);
}

Bucket Bucket::drawing(int tokens, int sequences) {
  return padded({.tokens = tokens, .sequences = sequences, .rows = sequences, .adjustments = kFewestAdjustments});
}

StepTensors::StepTensors(Graph& graph, const Model& model, const Cache& cache, const Bucket& bucket) {
  const auto input = [&](const Shape& shape) { return graph.input(Type::I32, shape); };
  batch.tokens = input({bucket.tokens});
  const CacheLayout& layout = cache.layout();
  const Shape table{bucket.sequences, layout.pages_per_sequence};
  batch.paged = {input({bucket.tokens}), input({bucket.tokens}), input(table), bucket.single_tokens};
  if (layout.window > 0) window_table = input(table);
  if (layout.slots > 0) slots = input({bucket.sequences, 2});
  cache.use(batch, window_table, slots);
  if (bucket.selects_rows) batch.wanted = input({bucket.rows});
  add_special_inputs(batch, model.spec(), bucket.embeds);

  // With neither output, the planner leaves out all that follows the last write to the cache.
  const Prediction prediction = drafting.predict(model, batch, bucket);
  const Tensor& result = prediction.logits;
  if (bucket.returns_hidden || drafting.wants_hidden()) hidden = graph.output(prediction.hidden);
  if (bucket.returns_logits) logits = graph.output(result);
  if (bucket.adjustments > 0) {
    sampling = input({bucket.rows, kWords<portable::SamplingRow>});
    adjustments = input({bucket.rows, bucket.adjustments, kWords<portable::LogitAdjustment>});
    if (bucket.masked) masks = input({bucket.rows, divide_up(result.shape()[1], int64_t{32})});
    const Tensor tokens = sample(bucket.masked ? keep_bits(result, masks) : result, sampling, adjustments);
    drawn = graph.output(tokens);
    if (bucket.alternatives > 0) {
      const Tensor likeliest = top_k(result, std::min<int64_t>(bucket.alternatives, result.shape()[1]));
      const Tensor chosen = concat(reshape(tokens, {bucket.rows, 1}), likeliest, 1), best = slice(likeliest, 1, 0, 1);
      ranked = graph.output(chosen);
      // Measured from the best token, whose probability cannot underflow.
      logprobs = graph.output(take(result, chosen) - take(result, best) + log(take(softmax(result), best)));
    }
  }
  drafting.finish(model, batch, bucket, drawn);
}

}  // namespace skerry
