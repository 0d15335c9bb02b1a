// Decides an engine's sizes, and where its weights and states live, before anything is loaded.
#pragma once

#include "engine/assignment.h"
#include "engine/step_graph.h"

namespace skerry {

struct Fit {
  EngineOptions options;  // with every 0 resolved
  StateCounts counts;
  size_t weight_bytes = 0, cache_bytes = 0;  // on all devices together
  size_t snapshot_bytes = 0;                 // a part of the cache's
  size_t working_bytes = 0;                  // of the largest step
  Bucket largest;

  std::vector<DeviceBytes> devices;  // in their order, as far as the last that holds anything
  Assignment assignment;
  int gpu_layers = 0;     // of the blocks and the output, those whose attention or head is on a GPU
  int stream_tokens = 0;  // steps of at least so many stream the host's weights; 0 for none
  int stages = 1;         // the devices that hold a cache, and so can work on different steps at once
  std::string departure;  // a sentence on what had no room and went to the host unasked, if anything did

  size_t bytes() const { return weight_bytes + cache_bytes + working_bytes; }
};

// Needs no device, and loads nothing. No option is 0 any more.
Schedule plan_step(const Model& model, const Fusions& fusions, const EngineOptions& options, const Bucket& bucket);

Fit fit_model(const Model& model, std::vector<FitDevice> devices, const EngineOptions& asked);

// A device whose total_bytes is 0 is taken to have room for anything.
inline Fit fit_model(const Model& model, const DeviceInfo& device, const Fusions& fusions, const EngineOptions& asked) {
  return fit_model(model, std::vector{FitDevice{device, fusions}}, asked);
}

}  // namespace skerry
