#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "backends/devices.h"
#include "cli/model_options.h"
#include "cli/table.h"
#include "engine/fit.h"
#include "engine/step_graph.h"
#include "plan/describe.h"

namespace skerry::cli {
namespace {

// One that is absent has no memory limit.
DeviceInfo find_device(const std::string& name) {
  for (const DeviceInfo& device : list_devices()) {
    if (name == "auto" || device.name == name || device.name == name + ":0") return device;
  }
  return {.name = name};
}

class PlanCommand : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    options.add("--tokens", tokens_, "The tokens in the step").range(1, EngineOptions::kMaxBatchTokens);
    options.add("--steps", steps_, "List every launch with its operands");
    add_json_flag(options, json_);
  }

  void run() override {
    const DeviceInfo device = find_device(model_.device.name);
    const Fusions fusions = device_fusions(device.name);
    const std::unique_ptr<Model> model = read_model(open_model(model_.model));
    Fit fit = fit_model(*model, device, fusions, model_.engine);
    require(tokens_ <= fit.options.context, "a step of {} tokens is longer than the context of {}", tokens_,
            fit.options.context);
    const Schedule schedule = plan_step(*model, fusions, fit.options, Bucket::drawing(tokens_, 1));
    fit.working_bytes = std::max(fit.working_bytes, footprint(schedule).scratch);

    nlohmann::ordered_json launches = nlohmann::ordered_json::object();
    for (const Step& step : schedule.steps) launches[label(step)] = launches.value(label(step), 0) + 1;
    const size_t splits = 1;  // a schedule belongs to one device
    if (json_) {
      print_json({{"device", device.name},
                  {"tokens", tokens_},
                  {"context", fit.options.context},
                  {"launches", schedule.steps.size()},
                  {"splits", splits},
                  {"bytes", fit.bytes()},
                  {"weight_bytes", fit.weight_bytes},
                  {"cache_bytes", fit.cache_bytes},
                  {"working_bytes", fit.working_bytes},
                  {"launches_by_kind", launches}});
      return;
    }
    if (steps_) fmt::print("{}\n", describe(schedule));
    Table kinds({fmt::format("a step of {} on {}", tokens_, device.name), "launches"});
    for (const auto& [kind, count] : launches.items()) kinds.add({kind, count.dump()});
    kinds.add({fmt::format("total, in {} split", splits), std::to_string(schedule.steps.size())});
    kinds.print();
    fmt::print("\n");
    Table memory({"memory", "size"});
    memory.add({"weights", format_bytes(fit.weight_bytes)});
    memory.add({fmt::format("cache of {} tokens", fit.options.cache_tokens), format_bytes(fit.cache_bytes)});
    memory.add({"largest step", format_bytes(fit.working_bytes)});
    memory.add({"total", format_bytes(fit.bytes())});
    memory.print();
  }

 private:
  ModelChoice model_;
  int tokens_ = 1;
  bool steps_ = false, json_ = false;
};

const Registration<PlanCommand> registration({.name = "plan",
                                              .summary = "Show a model's launches and memory, without loading it",
                                              .example = "skerry plan model.gguf --device cuda --tokens 512"});

}  // namespace
}  // namespace skerry::cli
