#pragma once

#include "engine/fit.h"
#include "engine/reservation.h"
#include "plan/split_plan.h"

namespace skerry {

// A model's weights and cache on the devices that a fit gave them.
class Residence {
 public:
  // They must all outlive it. It loads nothing yet.
  Residence(const DeviceList& devices, const ModelSpec& spec, const Cache& cache, const Fit& fit);

  // The steps of LoadStep. The first may be left out.
  void alloc();
  void commit(const Progress& progress);

  // Of a graph over these variables, for a step of so many tokens.
  SplitPlan plan(const Graph& graph, int tokens) const;

  const Devices& devices() const { return devices_; }

 private:
  void load(Variable& variable) const;
  void load_stand_in(const Variable& weight) const;

  Devices devices_;
  const ModelSpec& spec_;
  const Cache& cache_;
  const Fit& fit_;
  std::vector<Site> sites_;
  Homes resident_, streamed_;
  std::vector<Reservation> reservations_;  // by device
};

}  // namespace skerry
