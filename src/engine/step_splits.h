// A graph's splits and their schedules, on devices that may be absent.
#pragma once

#include "engine/fit.h"
#include "plan/splits.h"

namespace skerry {

struct PlannedSplits {
  PlannedSplits(const Graph& graph, std::span<const FitDevice> devices, const Homes& homes = {});

  // A device's splits share their scratch memory, and borrow each other's inputs and outputs where they can.
  size_t working_bytes(int device) const;

  std::vector<Split> splits;
  std::vector<Schedule> schedules;
};

PlannedSplits plan_splits(const Model& model, std::span<const FitDevice> devices, const Fit& fit, const Bucket& bucket);

}  // namespace skerry
