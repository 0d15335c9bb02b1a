#include "engine/fit.h"

#include <algorithm>

#include "base/log.h"
#include "base/math.h"
#include "engine/page_pool.h"
#include "plan/describe.h"
#include "plan/plan.h"

namespace skerry {
namespace {

// For what a back end needs beside the plans: kernels, workspaces and the rounding of allocations.
constexpr size_t kReserveBytes = size_t{1} << 30;

// Below this a context is of little use, so the load goes ahead and the device has the last word.
constexpr int kShortestFittedContext = 2048;

// An encoder's cache holds one layer, and should have a page for each of the many short texts in a batch.
constexpr int kEncoderCache = 1 << 15;

void check(const ModelSpec& spec, const EngineOptions& asked) {
  const auto check_range = [](const char* name, int value, int lowest, int highest) {
    require(value >= lowest && value <= highest, "{} should be from {} to {}, but is {}", name, lowest, highest, value);
  };
  check_range("the context", asked.context, 0, EngineOptions::kMaxContext);
  check_range("the cache's size in tokens", asked.cache_tokens, 0, EngineOptions::kMaxCacheTokens);
  check_range("the batch size", asked.batch_tokens, 0, EngineOptions::kMaxBatchTokens);
  check_range("the number of sequences", asked.max_sequences, 1, EngineOptions::kMaxSequences);
  require(asked.cache_tokens == 0 || asked.cache_tokens >= asked.context,
          "a cache of {} tokens cannot hold a context of {}", asked.cache_tokens, asked.context);
  if (asked.context <= spec.context) return;
  require(!spec.context_is_hard, "the model has only {} positions, too few for a context of {}", spec.context,
          asked.context);
  log(LogLevel::warn, "the context of {} tokens is longer than the {} that the model was trained for", asked.context,
      spec.context);
}

}  // namespace

Schedule plan_step(const Model& model, const Fusions& fusions, const EngineOptions& options, const Bucket& bucket) {
  Graph graph;
  const StepTensors tensors(graph, model, Cache(model.spec(), options), bucket);
  return plan_graph(graph, fusions).schedule;
}

Fit fit_model(const Model& model, const DeviceInfo& device, const Fusions& fusions, const EngineOptions& asked) {
  const ModelSpec& spec = model.spec();
  check(spec, asked);
  Fit fit{.options = asked, .weight_bytes = total_bytes(spec.weights)};
  EngineOptions& options = fit.options;
  if (asked.context == 0) options.context = spec.usual_context;
  if (asked.cache_tokens == 0) options.cache_tokens = std::max(options.context, spec.bidirectional ? kEncoderCache : 0);
  options.context = std::min(options.context, options.cache_tokens);
  if (asked.batch_tokens == 0) options.batch_tokens = device.name == "cpu" || device.name == "reference" ? 512 : 2048;
  if (spec.bidirectional) options.batch_tokens = std::max(options.batch_tokens, options.context);
  options.batch_tokens = std::min(options.batch_tokens, options.cache_tokens);
  fit.largest = Bucket::drawing(options.batch_tokens, std::min(options.batch_tokens, options.max_sequences));
  fit.working_bytes = footprint(plan_step(model, fusions, options, fit.largest)).scratch;

  const size_t token_bytes = Cache::bytes_per_token(spec, options, device);
  if (asked.context == 0 && asked.cache_tokens == 0 && device.total_bytes > 0) {
    const size_t room = device.free_bytes - std::min(device.free_bytes, fit.bytes() + kReserveBytes);
    const size_t tokens = std::max<size_t>(room / token_bytes / kPageTokens * kPageTokens, kShortestFittedContext);
    if (tokens < static_cast<size_t>(options.context)) {
      log(LogLevel::warn, "the context is {} tokens, since the model's {} do not fit the free memory of {}", tokens,
          options.context, device.name);
      options.context = options.cache_tokens = tokens;
    }
  }
  fit.cache_bytes = round_up(options.cache_tokens, kPageTokens) * token_bytes;
  return fit;
}

}  // namespace skerry
