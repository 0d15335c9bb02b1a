#pragma once

#include "plan/plan.h"
#include "plan/splits.h"

namespace skerry {

using Devices = std::vector<std::shared_ptr<Device>>;

std::vector<Site> sites_of(const Devices& devices);

// A graph compiled for one or more devices, as split_graph() divides it. Values pass between splits through host
// memory, unless both are Relays that reach each other. Work that leaves its device is logged as a warning, once in the
// life of the process. Otherwise it is used like a Plan, and running it allocates nothing either.
class SplitPlan {
 public:
  // Gets the bytes of each watched result, once its split has run. They are valid until the next run.
  using Observer = std::function<void(const Intermediate& what, std::span<const std::byte> bytes)>;

  SplitPlan(const Graph& graph, const Devices& devices, const Watch& watch = {});
  SplitPlan(SplitGraph graph, const Devices& devices);  // those that it was split for

  template <class T>
  std::span<T> input(const Tensor& tensor) {
    const Location location = locate(tensor);
    return plans_[location.split].input<T>(location.tensor);
  }

  template <class T>
  std::span<const T> output(const Tensor& tensor) {
    const Location location = locate(tensor);
    return plans_[location.split].output<T>(location.tensor);
  }

  void run(const Observer& observer = {});

  // Each in order makes a run.
  void run_split(size_t index);

  // Runs once, and gives the seconds that each of steps() took.
  std::vector<double> profile();
  std::vector<const Step*> steps() const;

  size_t host_bytes() const { return host_bytes_; }  // of all the splits' inputs and outputs

  std::span<const Split> splits() const { return graph_.splits; }

  // Each split's heading and steps, and then the departures.
  std::string describe() const;

 private:
  Location locate(const Tensor& tensor) const;
  void connect();
  void copy_into(size_t index);

  SplitGraph graph_;
  Devices devices_;
  std::vector<Plan> plans_;  // one for each split
  size_t host_bytes_ = 0;

  struct HostCopy {
    std::span<const std::byte> from;
    std::byte* to;
  };
  std::vector<std::vector<HostCopy>> host_copies_;  // into each split
};

}  // namespace skerry
