// Decides an engine's sizes before anything is loaded.
#pragma once

#include "engine/step_graph.h"

namespace skerry {

struct Fit {
  EngineOptions options;  // with every 0 resolved
  StateCounts counts;
  size_t weight_bytes = 0, cache_bytes = 0;
  size_t snapshot_bytes = 0;  // a part of the cache's
  size_t working_bytes = 0;   // of the largest step
  Bucket largest;

  size_t bytes() const { return weight_bytes + cache_bytes + working_bytes; }
};

// Needs no device, and loads nothing. No option is 0 any more.
Schedule plan_step(const Model& model, const Fusions& fusions, const EngineOptions& options, const Bucket& bucket);

// A device whose total_bytes is 0 is taken to have room for anything.
Fit fit_model(const Model& model, const DeviceInfo& device, const Fusions& fusions, const EngineOptions& asked);

}  // namespace skerry
