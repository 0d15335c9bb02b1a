#include "engine/step_splits.h"

#include <algorithm>

#include "engine/addresses.h"
#include "plan/lenders.h"
#include "plan/plan.h"

namespace skerry {

PlannedSplits::PlannedSplits(const Graph& graph, std::span<const FitDevice> devices, const Homes& homes) {
  std::vector<Site> sites;
  for (const FitDevice& device : devices) sites.push_back({device.info.name, device.fusions});
  splits = split_graph(graph, sites, {}, homes).splits;
  for (const Split& split : splits) schedules.push_back(plan_graph(*split.graph, sites[split.site].fusions).schedule);
}

size_t PlannedSplits::working_bytes(int device) const {
  const std::vector<Lenders> lenders = find_lenders(splits);
  size_t own = 0, shared = 0;
  for (size_t i = 0; i < splits.size(); ++i) {
    if (splits[i].site != device) continue;
    const auto unlent = [&](int lender, size_t Schedule::* bytes) {
      return lender >= 0 && schedules[lender].*bytes >= schedules[i].*bytes ? 0 : schedules[i].*bytes;
    };
    own += unlent(lenders[i].inputs, &Schedule::input_bytes) + unlent(lenders[i].outputs, &Schedule::output_bytes);
    shared = std::max(shared, schedules[i].scratch_bytes);
  }
  return own + shared;
}

PlannedSplits plan_splits(const Model& model, std::span<const FitDevice> devices, const Fit& fit,
                          const Bucket& bucket) {
  Graph graph;
  const Cache cache(model.spec(), fit.options, fit.counts);
  const StepTensors tensors(graph, model, cache, bucket);
  return {graph, devices.first(fit.devices.size()), Addresses(fit, model.spec(), cache).homes_for(graph)};
}

}  // namespace skerry
