#include "engine/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/log.h"
#include "base/math.h"
#include "base/thread_pool.h"
#include "engine/page_pool.h"
#include "engine/step_splits.h"
#include "graph/streaming.h"

namespace skerry {
namespace {

// For what a back end needs beside the plans: kernels, workspaces and the rounding of allocations.
constexpr size_t kReserveBytes = size_t{1} << 30;

// Below this a context is of little use, so the load goes ahead and the device has the last word.
constexpr int kShortestFittedContext = 2048;

// Every page of the cache then pushes weights off the GPU.
constexpr int kContextBesideHostWeights = 4096;

// A pipeline fills sooner with small steps. Streaming costs a step the same however many tokens it has.
constexpr int kCpuBatch = 512, kPipelinedBatch = 1024, kGpuBatch = 2048, kStreamingBatch = 4096;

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

// Devices of one name divide its memory.
void apply_limits(std::vector<FitDevice>& devices, const EngineOptions& asked) {
  for (FitDevice& device : devices) {
    DeviceInfo& info = device.info;
    info.free_bytes /= std::ranges::count_if(devices, [&](const FitDevice& any) { return any.info.name == info.name; });
    if (const size_t limit = asked.split.gpu_bytes * device.parts; limit > 0 && !device.is_host) {
      info.free_bytes = info.total_bytes > 0 ? std::min(info.free_bytes, limit) : limit;
      info.total_bytes = std::max(info.total_bytes, limit);
    }
  }
  devices[0].info.free_bytes -= std::min(devices[0].info.free_bytes, asked.bytes_set_aside);
}

class Fitter {
 public:
  Fitter(const Model& model, std::span<const FitDevice> devices, const EngineOptions& asked)
      : model_(model), spec_(model.spec()), devices_(devices), asked_(asked) {}

  Fit fit() && {
    assign();
    size_cache();
    while (fit_.devices.size() > 1 && fit_.devices.back().total() == 0) fit_.devices.pop_back();
    fit_.weight_bytes = total_bytes(spec_.weights);
    for (const DeviceBytes& device : fit_.devices) {
      fit_.cache_bytes += device.cache;
      fit_.working_bytes += device.working;
    }
    fit_.stages = std::max<int>(std::ranges::count_if(fit_.devices, &DeviceBytes::cache), 1);
    for (const int device : fit_.assignment.layers) fit_.gpu_layers += is_gpu(devices_[device].info.name) ? 1 : 0;
    return std::move(fit_);
  }

 private:
  bool fits_context() const { return asked_.context == 0 && asked_.cache_tokens == 0; }
  bool is_limited(size_t device) const { return devices_[device].info.total_bytes > 0; }

  size_t left_on(size_t device, size_t taken) const {
    const size_t free = devices_[device].info.free_bytes;
    return free - std::min(free, taken + kReserveBytes);
  }
  size_t cache_room(size_t device) const {
    return left_on(device, fit_.devices[device].weights + fit_.devices[device].working);
  }

  Bucket largest() const {
    const EngineOptions& options = fit_.options;
    return Bucket::drawing(options.batch_tokens, std::min(options.batch_tokens, options.max_sequences));
  }

  void resolve_options(int usual_batch) {
    EngineOptions& options = fit_.options = asked_;
    if (asked_.context == 0) options.context = spec_.usual_context;
    if (asked_.cache_tokens == 0) {
      options.cache_tokens = std::max(options.context, spec_.bidirectional ? kEncoderCache : 0);
    }
    options.context = std::min(options.context, options.cache_tokens);
    if (asked_.batch_tokens == 0) options.batch_tokens = usual_batch;
    if (spec_.bidirectional) options.batch_tokens = std::max(options.batch_tokens, options.context);
    options.batch_tokens = std::min(options.batch_tokens, options.cache_tokens);
    if (asked_.max_sequences == 0) options.max_sequences = kUsualSequences;
  }

  int usual_batch(const Overflow& overflow) const {
    if (!is_gpu(devices_[0].info.name) || overflow.layers > 0) return kCpuBatch;
    if (!overflow.has_matrices()) return devices_.size() > 1 && !devices_[1].is_host ? kPipelinedBatch : kGpuBatch;
    return devices_[0].bus_speed && asked_.split.bus_speed != 0 ? kStreamingBatch : kCpuBatch;
  }

  // The least that is worth having.
  Cache smallest_cache(const Overflow& overflow) const {
    EngineOptions options = fit_.options;
    const int context = overflow.has_matrices() ? kContextBesideHostWeights : kShortestFittedContext;
    if (fits_context()) options.context = options.cache_tokens = std::min(options.context, context);
    return {spec_, options, {std::max(asked_.max_sequences, 1), 2}};
  }

  // Takes the first overflow that leaves the chosen devices within their memory, or else the last.
  void assign() {
    const Assigner assigner(spec_, devices_, asked_.split);
    const std::vector<Overflow> overflows = assigner.overflows();
    for (const Overflow& overflow : overflows) {
      resolve_options(usual_batch(overflow));
      const Cache cache = smallest_cache(overflow);
      const bool is_last = &overflow == &overflows.back();
      place(assigner.assign(overflow, cache, room_for_layers()));
      if (!is_last && !has_room(cache)) continue;  // planning takes far longer than that
      plan_largest();
      if (!is_last && !has_room(cache)) continue;
      if (&overflow == &overflows.front()) return;
      fit_.departure =
          fmt::format("{} has too little free memory, so the CPU takes {}", devices_[0].info.name, overflow.describe());
      return;
    }
  }

  std::vector<size_t> room_for_layers() const {
    std::vector<size_t> room(devices_.size(), 1);
    for (size_t i = 0; i < devices_.size(); ++i) {
      if (!is_limited(i) && !devices_[i].is_host) return std::vector<size_t>(devices_.size(), 1);
      room[i] += left_on(i, 0);
    }
    return room;
  }

  // With several GPUs, the first one's bus stands for all.
  BusShare bus_share() const {
    const auto streamed = std::ranges::find_if(fit_.assignment.streamed_to, [](int device) { return device >= 0; });
    if (streamed == fit_.assignment.streamed_to.end()) return {};
    const std::optional<float> asked = asked_.split.bus_speed;
    const int threads = devices_.back().threads;
    return {asked ? *asked * 1e9 : nominal_bus_speed(devices_[*streamed].bus_speed()),
            threads > 0 ? threads : usable_cores()};
  }

  // The working memory is only that of streaming, until plan_largest().
  void place(Assignment assignment) {
    fit_.devices.clear();
    for (const FitDevice& device : devices_) fit_.devices.push_back({device.info.name});
    for (size_t i = 0; i < spec_.weights.size(); ++i) {
      const Weight& weight = spec_.weights[i];
      const size_t bytes = total_bytes({&weight, 1});
      fit_.devices[assignment.weights[i]].weights += bytes;
      if (assignment.streamed_to[i] < 0) continue;
      DeviceBytes& user = fit_.devices[assignment.streamed_to[i]];
      if (weight->use != Use::matmul) {
        user.weights += bytes;
        continue;
      }
      user.working = std::max(user.working, bytes * WeightStreamer::kMatricesHeld);
    }
    fit_.assignment = std::move(assignment);
  }

  void plan_largest() {
    fit_.bus = bus_share();
    const PlannedSplits planned = plan_splits(model_, devices_, fit_, largest());
    for (size_t i = 0; i < devices_.size(); ++i) fit_.devices[i].working += planned.working_bytes(static_cast<int>(i));
  }

  std::vector<size_t> cache_bytes(const Cache& cache) const {
    std::vector<size_t> bytes(devices_.size());
    for (size_t state = 0; state < spec_.states.size(); ++state) {
      const int device = fit_.assignment.states[state];
      bytes[device] += cache.bytes(devices_[device].info, state);
    }
    return bytes;
  }

  bool has_room(const Cache& cache, bool on_host_too = false) const {
    const std::vector<size_t> bytes = cache_bytes(cache);
    for (size_t i = 0; i < devices_.size(); ++i) {
      const bool counts = on_host_too ? bytes[i] > 0 : !devices_[i].is_host && bytes[i] + fit_.devices[i].weights > 0;
      if (counts && is_limited(i) && std::max<size_t>(bytes[i], 1) > cache_room(i)) return false;
    }
    return true;
  }

  // How large the whole cache can grow before one device's part of it has no room. Absent where there is no limit.
  std::optional<size_t> room_for_cache() const {
    const std::vector<size_t> bytes = cache_bytes({spec_, fit_.options});
    const double whole = std::accumulate(bytes.begin(), bytes.end(), 0.0);
    std::optional<size_t> room;
    for (size_t i = 0; i < devices_.size(); ++i) {
      if (bytes[i] == 0 || !is_limited(i)) continue;
      room = std::min(room.value_or(SIZE_MAX), static_cast<size_t>(whole / bytes[i] * cache_room(i)));
    }
    return room;
  }

  // The longest context, in whole pages, whose cache fits.
  int longest_context() const {
    EngineOptions options = fit_.options;
    const auto lengths = std::views::iota(kShortestFittedContext / kPageTokens + 1, options.context / kPageTokens + 1);
    const auto too_long = std::ranges::partition_point(lengths, [&](int pages) {
      options.context = options.cache_tokens = pages * kPageTokens;
      return has_room({spec_, options, fit_.counts}, true);
    });
    return kShortestFittedContext + static_cast<int>(too_long - lengths.begin()) * kPageTokens;
  }

  void size_cache() {
    EngineOptions& options = fit_.options;
    const DeviceInfo& first = devices_[0].info;
    size_t state_room = kUsualStateBytes;
    if (const std::optional<size_t> room = room_for_cache()) {
      // Fixed state gets most of what the context leaves, and some room even from one that would take it all.
      const size_t left = *room - std::min(*room, Cache(spec_, options).bytes(first));
      state_room = std::max(left / 4 * 3, fits_context() ? *room / 5 : 0);
    }
    fit_.counts = count_states(spec_, first, options, asked_.max_sequences > 0, state_room);
    if (spec_.is_recurrent()) options.max_sequences = fit_.counts.sequences;
    fit_.largest = largest();

    if (fits_context() && options.context > kShortestFittedContext && !has_room({spec_, options, fit_.counts}, true)) {
      const int tokens = longest_context();
      log(LogLevel::warn, "the context is {} tokens, since the model's {} do not fit the free memory of {}", tokens,
          options.context, first.name);
      options.context = options.cache_tokens = tokens;
    }
    const Cache cache(spec_, options, fit_.counts);
    const std::vector<size_t> bytes = cache_bytes(cache),
                              least = cache_bytes({spec_, options, {fit_.counts.sequences}});
    for (size_t i = 0; i < devices_.size(); ++i) {
      fit_.devices[i].cache = bytes[i];
      if (cache.layout().needs_snapshots()) fit_.snapshot_bytes += bytes[i] - least[i];
    }
  }

  const Model& model_;
  const ModelSpec& spec_;
  std::span<const FitDevice> devices_;
  const EngineOptions& asked_;
  Fit fit_;
};

}  // namespace

Fit fit_model(const Model& model, std::vector<FitDevice> devices, const EngineOptions& asked) {
  check(model.spec(), asked);
  apply_limits(devices, asked);
  return Fitter(model, devices, asked).fit();
}

}  // namespace skerry
