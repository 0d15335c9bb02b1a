#include "check/oracle.h"

#include "backends/reference/reference.h"
#include "check/bounds/error_model.h"

namespace skerry::check {

std::vector<Expected> consult_reference(const Scene& scene, const Rounding& rounding) {
  const std::shared_ptr<Device> device = open_reference();
  ErrorModel model(rounding);
  std::vector<Expected> stages;
  for (const Stage& stage : scene.stages()) {
    Expected& expected = stages.emplace_back(Expected{plan_graph(stage.graph, {}), {}});
    const Schedule& schedule = expected.unfused.schedule;
    for (const auto& variable : variables(schedule)) load_variable(*variable, *device);

    const bool judged = !stage.results.empty();
    reference::Memory values(schedule), spreads(schedule);
    for (size_t run = 0; run < stage.runs.size(); ++run) {
      stage.write_inputs(run, expected.unfused, values.inputs);
      for (const Step& step : schedule.steps) {
        reference::run_step(step, values);
        if (judged) model.follow(step, values, spreads);
      }
      if (judged) expected.runs.push_back({values, spreads.outputs});
    }
  }
  for (const Expected& expected : stages) {
    for (const auto& variable : variables(expected.unfused.schedule)) {
      variable->buffer.reset();
      variable->device_id = 0;
    }
  }
  return stages;
}

}  // namespace skerry::check
