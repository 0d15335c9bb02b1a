#pragma once

#include <vector>

#include "backends/reference/kernels.h"
#include "check/scene.h"

namespace skerry::check {

// What the reference makes of one stage.
struct Expected {
  struct Run {
    reference::Memory values;
    std::vector<std::byte> spreads;  // laid out as values.outputs
  };

  PlannedGraph unfused;
  std::vector<Run> runs;  // none for a stage that is not judged
};

// One for each stage. It leaves the scene's variables unloaded, and may run on any thread.
std::vector<Expected> consult_reference(const Scene& scene, const Rounding& rounding);

}  // namespace skerry::check
