#include "engine/residence.h"

#include "base/log.h"
#include "graph/streaming.h"

namespace skerry {

Residence::Residence(const DeviceList& devices, const ModelSpec& spec, const Cache& cache, const Fit& fit)
    : devices_(devices.all()),
      spec_(spec),
      cache_(cache),
      fit_(fit),
      addresses_(fit.assignment, spec, cache, fit.stream_tokens, fit.options.split.fetched_experts),
      reservations_(fit.devices.size()) {
  devices_.resize(fit.devices.size());
  sites_ = sites_of(devices_);
}

void Residence::load(Variable& variable) const { load_variable(variable, *devices_[addresses_.device_of(variable)]); }

void Residence::alloc() {
  for (const Weight& variable : cache_.variables()) load(*variable);
  for (size_t i = 0; i < devices_.size(); ++i) {
    reservations_[i].hold(*devices_[i], fit_.devices[i].weights + fit_.devices[i].working);
  }
}

void Residence::commit(const Progress& progress) {
  if (!fit_.departure.empty()) log(LogLevel::warn, "{}", fit_.departure);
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
    if (weight->use == Use::matmul) home.stand_in->buffer = dynamic_cast<WeightStreamer&>(device).stream(*weight);
    load_variable(*home.stand_in, device);
  }
}

SplitPlan Residence::plan(const Graph& graph) const {
  return {split_graph(graph, sites_, {}, addresses_.homes_for(graph)), devices_};
}

}  // namespace skerry
