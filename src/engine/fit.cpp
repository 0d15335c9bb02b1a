#include "engine/fit.h"

#include <algorithm>
#include <ranges>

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

constexpr int kUsualSequences = 256;

// What running sequences' fixed state may take unasked, as may snapshots. It also stands for the room on an unknown
// device.
constexpr size_t kUsualStateBytes = size_t{4} << 30;

void check(const ModelSpec& spec, const EngineOptions& asked) {
  const auto check_range = [](const char* name, int value, int lowest, int highest) {
    require(value >= lowest && value <= highest, "{} should be from {} to {}, but is {}", name, lowest, highest, value);
  };
  check_range("the context", asked.context, 0, EngineOptions::kMaxContext);
  check_range("the cache's size in tokens", asked.cache_tokens, 0, EngineOptions::kMaxCacheTokens);
  check_range("the batch size", asked.batch_tokens, 0, EngineOptions::kMaxBatchTokens);
  check_range("the number of sequences", asked.max_sequences, 0, EngineOptions::kMaxSequences);
  require(asked.snapshot_bytes.value_or(0) >= 0, "the room for snapshots cannot be negative, but is {}",
          asked.snapshot_bytes.value_or(0));
  require(asked.cache_tokens == 0 || asked.cache_tokens >= asked.context,
          "a cache of {} tokens cannot hold a context of {}", asked.cache_tokens, asked.context);
  if (asked.context <= spec.context) return;
  require(!spec.context_is_hard, "the model has only {} positions, too few for a context of {}", spec.context,
          asked.context);
  log(LogLevel::warn, "the context of {} tokens is longer than the {} that the model was trained for", asked.context,
      spec.context);
}

// `room` is what the sequences' fixed state and the snapshots may share.
StateCounts count_states(const ModelSpec& spec, const DeviceInfo& device, const EngineOptions& options,
                         bool sequences_were_asked, size_t room) {
  const size_t each = Cache::bytes_per_state(spec, options, device);
  if (each == 0) return {options.max_sequences};
  const CacheLayout layout(spec, options, {});
  size_t sequences = std::min(options.max_sequences, layout.pages), snapshot_room = room / 3 * 2;
  if (!sequences_were_asked) {
    // Windows beside a short cache must stay well short of it, or they would save nothing.
    if (!spec.is_recurrent())
      sequences = std::min<size_t>(sequences, std::max(layout.pages / layout.pages_per_window / 8, 2));
    sequences = std::clamp<size_t>(std::min(room / 3, kUsualStateBytes) / each, 1, sequences);
    snapshot_room = std::min(snapshot_room, kUsualStateBytes);
  }
  const size_t usual = std::clamp<size_t>(snapshot_room / each, 2, 2 * sequences + 2);
  const size_t snapshots = options.snapshot_bytes ? *options.snapshot_bytes / each : usual;
  return {static_cast<int>(sequences), static_cast<int>(std::min<size_t>(snapshots, layout.pages))};
}

// The longest context, in whole pages, whose cache fits.
int fit_context(const ModelSpec& spec, const DeviceInfo& device, EngineOptions options, StateCounts counts,
                size_t room) {
  const auto lengths = std::views::iota(kShortestFittedContext / kPageTokens + 1,
                                        std::max(options.context, kShortestFittedContext) / kPageTokens + 1);
  const auto too_long = std::ranges::partition_point(lengths, [&](int pages) {
    options.context = options.cache_tokens = pages * kPageTokens;
    return Cache(spec, options, counts).bytes(device) <= room;
  });
  return kShortestFittedContext + static_cast<int>(too_long - lengths.begin()) * kPageTokens;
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
  if (asked.max_sequences == 0) options.max_sequences = kUsualSequences;
  const auto largest = [&] {
    return Bucket::drawing(options.batch_tokens, std::min(options.batch_tokens, options.max_sequences));
  };
  fit.working_bytes = footprint(plan_step(model, fusions, options, largest())).scratch;

  const auto cache_bytes = [&](StateCounts counts) { return Cache(spec, options, counts).bytes(device); };
  const auto left_after = [&](size_t bytes) { return device.free_bytes - std::min(device.free_bytes, bytes); };
  const size_t taken = fit.bytes() + kReserveBytes, room = left_after(taken);
  const bool fits_context = asked.context == 0 && asked.cache_tokens == 0 && device.total_bytes > 0;
  // Fixed state gets most of what the context leaves, and some room even from one that would take it all.
  const size_t state_room = std::max(left_after(taken + cache_bytes({})) / 4 * 3, fits_context ? room / 5 : 0);
  fit.counts = count_states(spec, device, options, asked.max_sequences > 0,
                            device.total_bytes > 0 ? state_room : kUsualStateBytes);
  if (spec.is_recurrent()) options.max_sequences = fit.counts.sequences;
  fit.largest = largest();

  if (fits_context && options.context > kShortestFittedContext && cache_bytes(fit.counts) > room) {
    const int tokens = fit_context(spec, device, options, fit.counts, room);
    log(LogLevel::warn, "the context is {} tokens, since the model's {} do not fit the free memory of {}", tokens,
        options.context, device.name);
    options.context = options.cache_tokens = tokens;
  }
  fit.cache_bytes = cache_bytes(fit.counts);
  if (CacheLayout(spec, options, fit.counts).needs_snapshots()) {
    fit.snapshot_bytes = fit.cache_bytes - cache_bytes({fit.counts.sequences});
  }
  return fit;
}

}  // namespace skerry
