#include "engine/special_inputs.h"

#include <algorithm>

namespace skerry {
namespace {

void write_text_bounds(std::span<int32_t> horizons, std::span<int32_t> segments, std::span<const Chunk> chunks) {
  std::ranges::fill(horizons, -1);
  std::ranges::fill(segments, 0);
  size_t at = 0;
  for (const Chunk& chunk : chunks) {
    for (int position = chunk.start; position < chunk.end(); ++position, ++at) {
      horizons[at] = chunk.end() - 1;
      segments[at] = position >= chunk.sequence->request.second_text ? 1 : 0;
    }
  }
}

void write_rows(std::span<float> out, int64_t width, std::span<const Chunk> chunks) {
  std::ranges::fill(out, 0.0f);
  for (const Chunk& chunk : chunks) {
    for (const auto& [position, rows] : chunk.sequence->request.embedded) {
      const int64_t first = std::max(position, chunk.start);
      const int64_t end = std::min<int64_t>(position + std::ssize(*rows) / width, chunk.end());
      if (first >= end) continue;
      std::copy_n(rows->begin() + (first - position) * width, (end - first) * width,
                  &out[(first - chunk.start) * width]);
    }
    out = out.subspan(chunk.count * width);
  }
}

void write_lookups(std::span<float> out, const Lookup& lookup, std::span<const Chunk> chunks) {
  for (const Chunk& chunk : chunks) {
    for (int position = chunk.start; position < chunk.end(); ++position, out = out.subspan(lookup.width)) {
      lookup.find(std::span(chunk.sequence->tokens).first(position + 1), out.first(lookup.width));
    }
  }
  std::ranges::fill(out, 0.0f);
}

}  // namespace

void check_special_inputs(const Request& request, const ModelSpec& spec) {
  require(!spec.bidirectional || (request.max_tokens == 0 && request.logits_from == 0 && request.embedded.empty()),
          "the model is an encoder: it gives embeddings or scores of whole texts, and writes none");
  int64_t end = 0;
  for (const auto& [position, rows] : request.embedded) {
    require(rows != nullptr && !rows->empty() && rows->size() % spec.width == 0,
            "an embedded input should have rows of the model's {} values", spec.width);
    require(position >= end, "embedded inputs should be in order and apart, but one starts at {}", position);
    end = position + std::ssize(*rows) / spec.width;
    require(end <= std::ssize(request.prompt), "an embedded input ends at {}, past the prompt's {} tokens", end,
            request.prompt.size());
  }
}

bool has_embedded_rows(const Chunk& chunk) {
  return std::ranges::any_of(std::span(chunk.sequence->tokens).subspan(chunk.start, chunk.count),
                             [](int32_t token) { return token < 0; });
}

void add_special_inputs(Batch& batch, const ModelSpec& spec, bool embeds) {
  Graph& graph = batch.tokens.graph();
  const int64_t tokens = batch.tokens.shape()[0];
  if (embeds) batch.embedded = graph.input(Type::F32, {tokens, spec.width});
  if (spec.lookup.width > 0) batch.looked_up = graph.input(Type::F32, {tokens, spec.lookup.width});
  if (!spec.bidirectional) return;
  batch.paged.horizons = graph.input(Type::I32, {tokens});
  batch.segments = graph.input(Type::I32, {tokens});
}

void write_special_inputs(SplitPlan& plan, const Batch& batch, const ModelSpec& spec, std::span<const Chunk> chunks) {
  if (batch.embedded) write_rows(plan.input<float>(batch.embedded), batch.embedded.shape()[1], chunks);
  if (batch.looked_up) write_lookups(plan.input<float>(batch.looked_up), spec.lookup, chunks);
  if (batch.segments) {
    write_text_bounds(plan.input<int32_t>(batch.paged.horizons), plan.input<int32_t>(batch.segments), chunks);
  }
}

void EmbeddedNames::rename(std::span<int32_t> tokens, std::span<const EmbeddedInput> inputs, int64_t width) {
  for (const EmbeddedInput& input : inputs) {
    const auto same = std::ranges::find_if(recent_, [&](const Known& known) { return *known.rows == *input.rows; });
    const int32_t token = same != recent_.end() ? same->token : --last_token_;
    if (same != recent_.end()) recent_.erase(same);
    recent_.push_back({input.rows, token});
    if (recent_.size() > kRemembered) recent_.pop_front();
    std::ranges::fill(tokens.subspan(input.position, input.rows->size() / width), token);
  }
}

}  // namespace skerry
