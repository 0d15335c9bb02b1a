#include "engine/step_graph.h"

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "engine/sequence.h"
#include "engine/special_inputs.h"
#include "graph/cache_types.h"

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
    if (chunk.end() > chunk.sequence->next_logits) {
      (chunk.sequence->request.wants_hidden ? exact.returns_hidden : exact.returns_logits) = true;
    }
    exact.embeds |= has_embedded_rows(chunk);
    if (chunk.draws) {
      exact.adjustments =
          std::max({exact.adjustments, kFewestAdjustments, chunk.sequence->sampler->adjustment_bound()});
      exact.masked |= chunk.sequence->constraint.masks();
      const Request& request = chunk.sequence->request;
      if (request.on_logprobs) exact.alternatives = std::max({exact.alternatives, request.alternatives, 1});
    }
  }
  return padded(exact);
}

Bucket Bucket::drawing(int tokens, int sequences) {
  return padded({.tokens = tokens, .sequences = sequences, .rows = sequences, .adjustments = kFewestAdjustments});
}

Cache::Cache(const ModelSpec& spec, const EngineOptions& options)
    : pages_per_sequence_(divide_up(options.context, kPageTokens)) {
  const Type keys = cache_type_named(options.cache_type_k), values = cache_type_named(options.cache_type_v);
  for (size_t i = 0; i < spec.states.size(); ++i) {
    const auto& state = std::get<AttentionState>(spec.states[i]);
    const Shape shape{divide_up(options.cache_tokens, kPageTokens), state.heads, kPageTokens, state.head_size};
    check_cache_types(keys, values, state.head_size);
    for (const auto& [name, type] : {std::pair("cached keys ", keys), {"cached values ", values}}) {
      variables_.push_back(std::make_shared<Variable>(Variable{name + std::to_string(i), type, shape, Use::cache}));
    }
  }
}

size_t Cache::bytes_per_token(const ModelSpec& spec, EngineOptions options, const DeviceInfo& device) {
  options.cache_tokens = kPageTokens;
  const Cache page(spec, options);
  for (const Weight& variable : page.variables()) variable->shape[-1] = device.cached_head_size(variable->shape[-1]);
  return total_bytes(page.variables()) / kPageTokens;
}

std::vector<PagedCache> Cache::use(Graph& graph) const {
  std::vector<PagedCache> caches;
  for (size_t i = 0; i < variables_.size(); i += 2) {
    caches.push_back({graph.variable(variables_[i]), graph.variable(variables_[i + 1])});
  }
  return caches;
}

StepTensors::StepTensors(Graph& graph, const Model& model, const Cache& cache, const Bucket& bucket) {
  const auto input = [&](const Shape& shape) { return graph.input(Type::I32, shape); };
  batch.tokens = input({bucket.tokens});
  batch.paged = {input({bucket.tokens}), input({bucket.tokens}), input({bucket.sequences, cache.pages_per_sequence()}),
                 bucket.single_tokens};
  batch.caches = cache.use(graph);
  if (bucket.selects_rows) batch.wanted = input({bucket.rows});
  add_special_inputs(batch, model.spec(), bucket.embeds);

  // With neither output, the planner leaves out all that follows the last write to the cache.
  const auto [last_hidden, result] = model.predict(batch);
  if (bucket.returns_hidden) hidden = graph.output(last_hidden);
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
}

size_t total_bytes(std::span<const Weight> variables) {
  size_t bytes = 0;
  for (const Weight& variable : variables) {
    bytes += (variable->use == Use::matmul ? resident_size : byte_size)(variable->type, variable->shape.elements());
  }
  return bytes;
}

}  // namespace skerry
