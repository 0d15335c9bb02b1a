#pragma once

#include "engine/addresses.h"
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

  // Of a graph over these variables.
  SplitPlan plan(const Graph& graph) const;

  int stages() const { return fit_.stages; }

 private:
  void load(Variable& variable) const;
  void require_room_for_cache() const;
  void map_what_has_no_room(size_t site) const;

  Devices devices_;
  const ModelSpec& spec_;
  const Cache& cache_;
  const Fit& fit_;
  std::vector<Site> sites_;
  Addresses addresses_;
  std::vector<Reservation> reservations_;  // by device
};

}  // namespace skerry
