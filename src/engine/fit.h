// Decides an engine's sizes, and where its weights and states live, before anything is loaded.
#pragma once

#include "engine/assignment.h"
#include "engine/bus_share.h"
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
  int gpu_layers = 0;  // of the blocks and the output, those whose attention or head is on a GPU
  BusShare bus;
  int stages = 1;         // the devices that hold a cache, and so can work on different steps at once
  std::string departure;  // a sentence on what had no room and went to the host unasked, if anything did

  size_t bytes() const { return weight_bytes + cache_bytes + working_bytes; }
};

Fit fit_model(const Model& model, std::vector<FitDevice> devices, const EngineOptions& asked);

}  // namespace skerry
