#include "engine/cache.h"

#include <algorithm>

#include "base/math.h"
#include "engine/page_pool.h"
#include "graph/cache_types.h"

namespace skerry {
namespace {

constexpr int kMostSpareSlots = 8;

int longest_window(const ModelSpec& spec, int context) {
  int longest = 0;
  for (const StateSpec& state : spec.states) {
    const auto* attention = std::get_if<AttentionState>(&state);
    if (attention != nullptr && attention->window < context) longest = std::max(longest, attention->window);
  }
  return longest;
}

// A window starts anywhere in a page, and so does the step that follows it.
int pages_for_window(int window) { return window == 0 ? 0 : divide_up(window, kPageTokens) + 2; }

size_t bytes_on(const DeviceInfo& device, const Variable& variable) {
  Shape shape = variable.shape;
  if (variable.use == Use::cache) shape[-1] = device.cached_head_size(shape[-1]);
  return byte_size(variable.type, shape.elements());
}

}  // namespace

CacheLayout::CacheLayout(const ModelSpec& spec, const EngineOptions& options, StateCounts counts)
    : counts(counts),
      pages(divide_up(options.cache_tokens, kPageTokens)),
      pages_per_sequence(divide_up(options.context, kPageTokens)) {
  const int64_t holders = int64_t{counts.sequences} + counts.snapshots;
  if (spec.is_recurrent()) {
    spare_slots = options.draft == "none" ? 0 : std::min(counts.sequences, kMostSpareSlots);
    slots = static_cast<int>(holders) + spare_slots;
  }
  const int longest = longest_window(spec, options.context);
  pages_per_window = pages_for_window(longest);
  const int64_t needed = holders * pages_per_window + options.batch_tokens / kPageTokens;
  if (longest == 0 || needed >= pages) return;
  window = longest;
  window_pages = static_cast<int>(needed);
}

Cache::Cache(const ModelSpec& spec, const EngineOptions& options, StateCounts counts) : layout_(spec, options, counts) {
  for (const StateSpec& any : spec.states) {
    const auto add = [&](const char* name, Type type, const Shape& shape, Use use) {
      variables_.push_back(std::make_shared<Variable>(name + std::to_string(variables_.size() / 2), type, shape, use));
    };
    const auto* state = std::get_if<AttentionState>(&any);
    windowed_.push_back(state != nullptr && state->window > 0 && state->window <= layout_.window);
    if (state == nullptr) {
      const auto& net = std::get<DeltaNetState>(any);
      add("recent inputs ", Type::F32, {layout_.slots, net.taps, net.channels}, Use::state);
      add("recurrent state ", Type::F32, {layout_.slots, net.heads, net.size, net.key_size}, Use::state);
      continue;
    }
    const auto type = [&](const std::string& name) { return state->always_f16 ? Type::F16 : cache_type_named(name); };
    const Type keys = type(options.cache_type_k), values = type(options.cache_type_v);
    check_cache_types(keys, values, state->head_size);
    const Shape shape{windowed_.back() ? layout_.window_pages : layout_.pages, state->heads, kPageTokens,
                      state->head_size};
    add("cached keys ", keys, shape, Use::cache);
    add("cached values ", values, shape, Use::cache);
  }
}

size_t Cache::bytes(const DeviceInfo& device) const {
  size_t bytes = 0;
  for (const Weight& variable : variables_) bytes += bytes_on(device, *variable);
  return bytes;
}

size_t Cache::bytes(const DeviceInfo& device, size_t state) const {
  return bytes_on(device, *variables_[2 * state]) + bytes_on(device, *variables_[2 * state + 1]);
}

size_t Cache::bytes_per_state(const ModelSpec& spec, EngineOptions options, const DeviceInfo& device) {
  options.cache_tokens = EngineOptions::kMaxCacheTokens;  // so that windows have their own pages
  return Cache(spec, options, {.snapshots = 1}).bytes(device) - Cache(spec, options).bytes(device);
}

void Cache::use(Batch& batch, const Tensor& window_table, const Tensor& slots) const {
  for (size_t i = 0; i < windowed_.size(); ++i) {
    const Tensor first = batch.use(variables_[2 * i]), second = batch.use(variables_[2 * i + 1]);
    if (variables_[2 * i]->use == Use::state) {
      batch.states.emplace_back(RecurrentState{first, second, slots});
    } else {
      batch.states.emplace_back(AttentionCache{{first, second}, windowed_[i] ? window_table : batch.paged.page_table});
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
