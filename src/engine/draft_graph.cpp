#include "engine/draft_graph.h"

#include <algorithm>
#include <numeric>

#include "engine/sequence.h"
#include "engine/step_graph.h"
#include "models/drafter.h"

namespace skerry {

Prediction DraftTensors::predict(const Model& model, Batch& batch, const Bucket& bucket) {
  const Drafter* drafter = model.drafter();
  const bool has_head = drafter != nullptr && drafter->is_head();
  wants_hidden_ = has_head && bucket.adjustments > 0 && bucket.sequences <= kMaxDraftingSequences;
  if (bucket.drafts) {
    require(drafter != nullptr, "the model has no drafter");
    if (has_head) hidden_ = batch.tokens.graph().input(Type::F32, {bucket.tokens, model.spec().width});
    return drafter->draft(batch, hidden_);
  }
  if (bucket.rolls_back) {
    batch.on_delta_net = [this](const DeltaNetInputs& inputs, const DeltaNetWeights& weights,
                                const RecurrentState& state) { delta_nets_.push_back({inputs, weights, state}); };
  }
  const Prediction prediction = model.predict(batch);
  every_hidden_ = prediction.every_hidden;
  return prediction;
}

void DraftTensors::finish(const Model& model, const Batch& batch, const Bucket& bucket, const Tensor& drawn) {
  if (bucket.drafts) return;
  if (const Drafter* drafter = model.drafter()) {
    drafter->follow(batch, every_hidden_, drafter->is_head() ? next_tokens(batch, bucket, drawn) : Tensor());
  }
  if (bucket.rolls_back) keep_accepted(batch, bucket, drawn);
}

Tensor DraftTensors::next_tokens(const Batch& batch, const Bucket& bucket, const Tensor& drawn) {
  const bool every_token_draws = drawn && !bucket.selects_rows && !bucket.returns_logits && !bucket.returns_hidden;
  if (every_token_draws) return drawn;
  Graph& graph = batch.tokens.graph();
  known_next_ = graph.input(Type::I32, {bucket.tokens});
  if (!drawn) return known_next_;
  next_sources_ = graph.input(Type::I32, {bucket.tokens});
  return take(concat(known_next_, drawn, 0), next_sources_);
}

// Tokens and positions are at most 2^24, and so exact as floats.
void DraftTensors::keep_accepted(const Batch& batch, const Bucket& bucket, const Tensor& drawn) {
  Graph& graph = batch.tokens.graph();
  expected_ = graph.input(Type::F32, {bucket.tokens});
  depends_ = graph.input(Type::F32, {bucket.tokens, bucket.tokens});
  kept_slots_ = graph.input(Type::I32, {bucket.sequences, 2});
  const Tensor rejected = reshape(sum(depends_ * abs(cast(drawn, Type::F32) - expected_)), {bucket.tokens});
  PagedBatch accepted = batch.paged;
  accepted.positions =
      cast(select(rejected, fill(graph, {bucket.tokens}, -1), cast(batch.paged.positions, Type::F32)), Type::I32);
  for (DeltaNetCall& call : delta_nets_) {
    call.inputs.gate = {};
    call.state.slots = kept_slots_;
    delta_net(call.inputs, call.weights, call.state, accepted);
  }
}

void DraftTensors::write_hidden(std::span<float> out, std::span<const Chunk> chunks) const {
  auto next = out.begin();
  for (const Chunk& chunk : chunks) next = std::ranges::copy(chunk.sequence->draft.hidden, next).out;
  std::fill(next, out.end(), 0.0f);
}

void DraftTensors::write_known_next(std::span<int32_t> out, std::span<const Chunk> chunks) {
  std::ranges::fill(out, -1);
  for (const Chunk& chunk : chunks) {
    const auto following = std::span(chunk.sequence->tokens).subspan(chunk.start + 1);
    std::copy_n(following.begin(), std::min<int64_t>(chunk.count, std::ssize(following)), out.begin());
    out = out.subspan(chunk.count);
  }
}

void DraftTensors::write_next_sources(std::span<int32_t> out, std::span<const Chunk> chunks) {
  std::iota(out.begin(), out.end(), 0);
  int end = 0, end_row = 0;
  for (const Chunk& chunk : chunks) {
    end += chunk.count;
    end_row += chunk.rows;
    for (int back = 1; back <= chunk.drawing_rows(); ++back) out[end - back] = std::ssize(out) + end_row - back;
  }
}

void DraftTensors::write_checks(std::span<float> expected, std::span<float> depends, std::span<int32_t> slots,
                                std::span<const Chunk> chunks) {
  std::ranges::fill(expected, 0.0f);
  std::ranges::fill(depends, 0.0f);
  std::ranges::fill(slots, 0);
  size_t first = 0;
  for (size_t i = 0; i < chunks.size(); first += chunks[i++].count) {
    const Sequence& sequence = *chunks[i].sequence;
    slots[2 * i] = sequence.state.from;
    slots[2 * i + 1] = sequence.state.to;
    for (int index = 1; index < chunks[i].count; ++index) {
      expected[first + index - 1] = static_cast<float>(sequence.tokens[chunks[i].start + index]);
      std::fill_n(&depends[(first + index) * expected.size() + first], index, 1.0f);
    }
  }
}

}  // namespace skerry
