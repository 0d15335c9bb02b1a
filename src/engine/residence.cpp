#include "engine/residence.h"

#include "base/log.h"
#include "graph/streaming.h"

namespace skerry {

Residence::Residence(const DeviceList& devices, const ModelSpec& spec, const Cache& cache, const Fit& fit)
    : devices_(devices.all()),
      spec_(spec),
      cache_(cache),
      fit_(fit),
      resident_(fit.assignment.homes(spec, cache, false)),
      streamed_(fit.assignment.homes(spec, cache, true)),
      reservations_(fit.devices.size()) {
  devices_.resize(fit.devices.size());
  sites_ = sites_of(devices_);
}

void Residence::load(Variable& variable) const { load_variable(variable, *devices_[resident_.at(&variable).site]); }

void Residence::load_stand_in(const Variable& weight) const {
  const auto& [site, stand_in] = streamed_.at(&weight);
  if (!stand_in) return;
  Device& device = *devices_[site];
  if (weight.use == Use::matmul) stand_in->buffer = dynamic_cast<WeightStreamer&>(device).stream(weight);
  load_variable(*stand_in, device);
}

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
    reservations_[resident_.at(weight.get()).site].release(bytes);
    load(*weight);
    if (progress) progress("weights", done += bytes, fit_.weight_bytes);
  }
  for (const Weight& variable : cache_.variables()) load(*variable);
  reservations_.assign(devices_.size(), {});
  for (const Weight& weight : spec_.weights) load_stand_in(*weight);
}

SplitPlan Residence::plan(const Graph& graph, int tokens) const {
  return {split_graph(graph, sites_, {}, fit_.streams(tokens) ? streamed_ : resident_), devices_};
}

}  // namespace skerry
