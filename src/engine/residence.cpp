#include "engine/residence.h"

#include <algorithm>

#include "base/log.h"
#include "engine/mapped_weights.h"
#include "graph/mapping.h"
#include "graph/streaming.h"

namespace skerry {

Residence::Residence(const DeviceList& devices, const ModelSpec& spec, const Cache& cache, const Fit& fit)
    : devices_(devices.all()),
      spec_(spec),
      cache_(cache),
      fit_(fit),
      addresses_(fit, spec, cache),
      reservations_(fit.devices.size()) {
  devices_.resize(fit.devices.size());
  sites_ = sites_of(devices_);
}

void Residence::load(Variable& variable) const { load_variable(variable, *devices_[addresses_.device_of(variable)]); }

void Residence::map_what_has_no_room(size_t site) const {
  auto* mapper = dynamic_cast<WeightMapper*>(devices_[site].get());
  if (mapper == nullptr) return;
  std::vector<Weight> weights = spec_.weights;
  std::erase_if(weights, [&](const Weight& weight) {
    return weight->buffer || static_cast<size_t>(addresses_.device_of(*weight)) != site;
  });
  const DeviceBytes& needs = fit_.devices[site];
  const size_t free = devices_[site]->info().free_bytes;
  const std::set<const Variable*> mapped = weights_to_map(weights, free - std::min(free, needs.cache + needs.working));
  if (mapped.empty()) return;
  std::erase_if(weights, [&](const Weight& weight) { return !mapped.contains(weight.get()); });
  for (const Weight& weight : weights) weight->buffer = mapper->map(*weight);
  log(LogLevel::warn, "{} has {} MiB free, so {}% of its {} MiB of weights are read from the file as they are needed",
      needs.name, free >> 20, 100 * total_bytes(weights) / needs.weights, needs.weights >> 20);
}

// A host gives pages only as they are touched, so too large a cache would otherwise fail in the middle of an answer.
void Residence::require_room_for_cache() const {
  if (std::ranges::any_of(cache_.variables(), [](const Weight& variable) { return variable->buffer != nullptr; }))
    return;
  for (size_t site = 0; site < devices_.size(); ++site) {
    if (dynamic_cast<WeightMapper*>(devices_[site].get()) == nullptr) continue;
    const DeviceInfo info = devices_[site]->info();
    const size_t bytes = fit_.devices[site].cache;
    require(info.total_bytes == 0 || bytes <= info.free_bytes,
            "out of memory: the cache needs {} MiB on {}, and {} MiB are free. Try a smaller -c", (bytes >> 20) + 1,
            info.name, info.free_bytes >> 20);
  }
}

void Residence::alloc() {
  require_room_for_cache();
  for (const Weight& variable : cache_.variables()) load(*variable);
  for (size_t i = 0; i < devices_.size(); ++i) {
    reservations_[i].hold(*devices_[i], fit_.devices[i].weights + fit_.devices[i].working);
  }
}

void Residence::commit(const Progress& progress) {
  require_room_for_cache();
  if (!fit_.departure.empty()) log(LogLevel::warn, "{}", fit_.departure);
  for (size_t site = 0; site < devices_.size(); ++site) map_what_has_no_room(site);
  size_t done = 0;
  for (const Weight& weight : spec_.weights) {
    const size_t bytes = total_bytes({&weight, 1});
    reservations_[addresses_.device_of(*weight)].release(bytes);
    load(*weight);
    if (progress) progress("weights", done += bytes, fit_.weight_bytes);
  }
  for (const Weight& variable : cache_.variables()) load(*variable);
  reservations_.assign(devices_.size(), {});
  for (const auto& [weight, home] : addresses_.streamed()) {
    Device& device = *devices_[home.site];
    if (weight->use == Use::matmul) {
      auto& streamer = dynamic_cast<WeightStreamer&>(device);
      home.stand_in->buffer = streamer.stream(*weight);
      if (!streamer.is_pinned(*home.stand_in->buffer)) addresses_.note_unpinned();
    }
    load_variable(*home.stand_in, device);
  }
}

SplitPlan Residence::plan(const Graph& graph) const {
  return {split_graph(graph, sites_, {}, addresses_.homes_for(graph)), devices_};
}

}  // namespace skerry
