#include "engine/assignment.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace skerry {
namespace {

constexpr double kFastestBus = 1e6;

bool has(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

// `count` of the layers, evenly spaced: while a GPU works through one that it holds, the next is on its way to it. The
// last is one of them, since a prompt needs it only for its last token.
void mark_evenly(std::vector<bool>& marks, std::span<const int> layers, size_t count) {
  for (size_t i = 0; i < layers.size(); ++i) {
    marks[layers[i]] = (i + 1) * count / layers.size() > i * count / layers.size();
  }
}

// A draft model goes with the output.
bool is_drafters(const Variable& weight) { return weight.name.starts_with("draft."); }

int layer_of_state(const ModelSpec& spec, size_t state) {
  return state < spec.state_layers.size() ? spec.state_layers[state] : spec.blocks;
}

void check(const SplitOptions& options, int chosen) {
  require(options.gpu_layers.value_or(0) >= 0 && options.cpu_expert_layers.value_or(0) >= 0,
          "a number of layers cannot be negative, but is {}",
          std::min(options.gpu_layers.value_or(0), options.cpu_expert_layers.value_or(0)));
  require(options.gpu_bytes >= 0, "the limit on a GPU's memory cannot be negative, but is {}", options.gpu_bytes);
  const double bus_speed = options.bus_speed.value_or(0);
  require(bus_speed >= 0 && bus_speed <= kFastestBus, "the bus's speed should be from 0 to {} GB/s, but is {}",
          kFastestBus, bus_speed);
  require(options.shares.empty() || options.mode != SplitMode::tensor,
          "a split by tensors takes no shares, since it gives even ones");
  if (options.shares.empty() || options.mode == SplitMode::none || options.gpu_layers == 0) return;
  require(std::ssize(options.shares) == chosen, "there should be a share for each of the {} devices, but there are {}",
          chosen, options.shares.size());
  require(std::ranges::all_of(options.shares, [](float share) { return share >= 0 && std::isfinite(share); }) &&
              std::ranges::max(options.shares) > 0,
          "the devices' shares should be at least 0, and not all 0");
}

}  // namespace

bool Overflow::has_matrices() const {
  return layers + std::ranges::count(experts, true) + std::ranges::count(mlps, true) > 0;
}

std::string Overflow::describe() const {
  std::string text;
  const auto add = [&](std::string_view what, int64_t count) {
    if (count > 0) text += fmt::format("{}{}{} layer{}", text.empty() ? "" : ", ", what, count, count == 1 ? "" : "s");
  };
  add("", layers);
  add("the experts of ", std::count(experts.begin() + layers, experts.end(), true));
  add("the MLPs of ", std::count(mlps.begin() + layers, mlps.end(), true));
  return text.empty() && tables ? "the embeddings" : text;
}

int layer_of(const ModelSpec& spec, const Variable& weight) {
  if (const std::optional<int> block = block_of(weight.name)) return std::min(*block, spec.blocks);
  const bool is_head = weight.name == "token_embd.weight" && weight.use == Use::matmul;
  return is_head || is_drafters(weight) || weight.name.starts_with("output") || weight.name.starts_with("cls")
             ? spec.blocks
             : 0;
}

bool is_of_experts(const Variable& weight) {
  return has(weight.name, "_exps.weight") || has(weight.name, "_exps.bias");
}

Assigner::Assigner(const ModelSpec& spec, std::span<const FitDevice> devices, const SplitOptions& options)
    : spec_(spec),
      devices_(devices),
      options_(options),
      chosen_(static_cast<int>(std::ranges::count(devices, false, &FitDevice::is_host))) {
  check(options, chosen_);
  for (const Weight& weight : spec.weights) {
    items_.push_back({layer_of(spec, *weight), role_of(*weight), total_bytes({&weight, 1})});
  }
}

Assigner::Role Assigner::role_of(const Variable& weight) {
  const std::string& name = weight.name;
  if (is_drafters(weight)) return Role::other;
  if (name.ends_with("token_embd.weight") && weight.use == Use::plain) return Role::table;
  if (is_of_experts(weight)) return Role::experts;
  for (const char* part : {".ffn_gate.", ".ffn_up.", ".ffn_down.", "_gate_shexp.", "_up_shexp.", "_down_shexp."}) {
    if (has(name, part)) return Role::mlp;
  }
  return Role::other;
}

bool Assigner::overflows(const Item& item, const Overflow& overflow) {
  return item.layer < overflow.layers || (item.role == Role::table && overflow.tables) ||
         (item.role == Role::experts && overflow.experts[item.layer]) ||
         (item.role == Role::mlp && overflow.mlps[item.layer]);
}

std::vector<int> Assigner::layers_with(Role role) const {
  std::vector<int> layers;
  for (const Item& item : items_) {
    if (item.role == role && std::ranges::count(layers, item.layer) == 0) layers.push_back(item.layer);
  }
  std::ranges::sort(layers);
  return layers;
}

std::vector<Overflow> Assigner::overflows() const {
  const int layers = spec_.blocks + 1;
  Overflow overflow{.experts = std::vector(layers, false), .mlps = std::vector(layers, false)};
  if (!devices_.back().is_host) return {overflow};
  if (options_.gpu_layers || options_.cpu_expert_layers) {
    overflow.layers = layers - std::min(options_.gpu_layers.value_or(layers), layers);
    for (const int layer : layers_with(Role::experts)) {
      overflow.tables |= overflow.experts[layer] = layer < options_.cpu_expert_layers.value_or(0);
    }
    return {overflow};
  }
  std::vector<Overflow> all{overflow};
  overflow.tables = true;
  if (!layers_with(Role::table).empty()) all.push_back(overflow);
  for (const Role role : {Role::experts, Role::mlp}) {
    const std::vector<int> candidates = layers_with(role);
    for (size_t count = 1; count <= candidates.size(); ++count) {
      mark_evenly(role == Role::experts ? overflow.experts : overflow.mlps, candidates, count);
      all.push_back(overflow);
    }
  }
  while (overflow.layers < layers) ++overflow.layers, all.push_back(overflow);
  return all;
}

// A layer goes to the device in whose share its middle falls.
std::vector<int> Assigner::divide_layers(const Overflow& overflow, const Cache& cache,
                                         std::span<const size_t> room) const {
  const bool by_count = std::ssize(options_.shares) == chosen_;
  std::vector<double> sizes(spec_.blocks + 1, 1), ends(room.begin(), room.begin() + chosen_);
  if (by_count) {
    ends.assign(options_.shares.begin(), options_.shares.end());
  } else {
    for (const Item& item : items_) sizes[item.layer] += overflows(item, overflow) ? 0 : item.bytes;
    for (size_t state = 0; state < spec_.states.size(); ++state) {
      sizes[layer_of_state(spec_, state)] += cache.bytes(devices_[0].info, state);
    }
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  const double scale = ends.back() / std::accumulate(sizes.begin() + overflow.layers, sizes.end(), 0.0);
  std::vector<int> layers(sizes.size(), chosen_);
  double before = 0;
  for (size_t layer = overflow.layers; layer < sizes.size(); before += sizes[layer++]) {
    const double middle = (before + sizes[layer] / 2) * scale;
    layers[layer] = static_cast<int>(std::lower_bound(ends.begin(), ends.end() - 1, middle) - ends.begin());
  }
  return layers;
}

Assignment Assigner::assign(const Overflow& overflow, const Cache& cache, std::span<const size_t> room) const {
  Assignment assignment{.layers = divide_layers(overflow, cache, room)};
  for (const Item& item : items_) {
    const int owner = assignment.layers[item.layer], target = owner == chosen_ ? 0 : owner;
    const bool on_host = overflows(item, overflow);
    const bool streams = on_host && (item.role == Role::experts || item.role == Role::mlp) &&
                         devices_[target].bus_speed && options_.bus_speed != 0 && overflow.layers <= spec_.blocks;
    assignment.weights.push_back(on_host ? chosen_ : owner);
    assignment.streamed_to.push_back(streams ? target : -1);
  }
  for (size_t state = 0; state < spec_.states.size(); ++state) {
    assignment.states.push_back(assignment.layers[layer_of_state(spec_, state)]);
  }
  return assignment;
}

}  // namespace skerry
