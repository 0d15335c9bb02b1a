#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "backends/devices.h"
#include "cli/audio_options.h"
#include "cli/model_options.h"
#include "cli/table.h"
#include "engine/fit.h"
#include "engine/step_graph.h"
#include "plan/describe.h"
#include "plan/plan.h"
#include "plan/splits.h"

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
    options.add("--audio", seconds_, "Plan the audio encoder instead, for so many seconds").range(0, 30);
    projector_.declare(options);
    options.add("--steps", steps_, "List every launch with its operands");
    add_json_flag(options, json_);
  }

  void run() override {
    const DeviceInfo device = find_device(model_.device.name);
    const Fusions fusions = device_fusions(device.name);
    const ModelFile file = open_model(model_.model);
    const std::unique_ptr<Model> model = read_model(file);
    Fit fit = fit_model(*model, device, fusions, model_.engine);
    require(tokens_ <= fit.options.context, "a step of {} tokens is longer than the context of {}", tokens_,
            fit.options.context);
    Graph graph;
    const StepTensors tensors(graph, *model, Cache(model->spec(), fit.options, fit.counts),
                              Bucket::drawing(tokens_, 1));
    Graph hearing;
    if (seconds_ > 0) {
      const std::unique_ptr<AudioModel> encoder = read_audio_model(projector_.open(file));
      const Tensor samples = hearing.input(Type::F32, {int64_t{seconds_} * encoder->spec().rate});
      hearing.output(encoder->encode(samples).rows);
      fit.weight_bytes += total_bytes(encoder->spec().weights);
    }
    const std::vector<Site> sites{{device.name, fusions}};
    const std::vector<Split> splits = split_graph(seconds_ > 0 ? hearing : graph, sites).splits;

    nlohmann::ordered_json launches = nlohmann::ordered_json::object();
    size_t launch_count = 0, copied_bytes = 0;
    std::string listing;
    for (size_t index = 0; index < splits.size(); ++index) {
      const Site& site = sites[splits[index].site];
      const Schedule schedule = plan_graph(*splits[index].graph, site.fusions).schedule;
      for (const Step& step : schedule.steps) launches[label(step)] = launches.value(label(step), 0) + 1;
      launch_count += schedule.steps.size();
      copied_bytes += splits[index].copied_bytes();
      fit.working_bytes = std::max(fit.working_bytes, footprint(schedule).scratch);
      listing += describe(splits[index], index, site.name, schedule) + "\n" + (steps_ ? describe(schedule) : "");
    }
    if (json_) {
      print_json({{"device", device.name},
                  {"tokens", tokens_},
                  {"context", fit.options.context},
                  {"launches", launch_count},
                  {"splits", splits.size()},
                  {"copied_bytes", copied_bytes},
                  {"bytes", fit.bytes()},
                  {"weight_bytes", fit.weight_bytes},
                  {"cache_bytes", fit.cache_bytes},
                  {"snapshot_bytes", fit.snapshot_bytes},
                  {"max_sequences", fit.options.max_sequences},
                  {"working_bytes", fit.working_bytes},
                  {"launches_by_kind", launches}});
      return;
    }
    fmt::print("{}\n", listing);
    const std::string work =
        seconds_ > 0 ? fmt::format("{} s of sound", seconds_) : fmt::format("a step of {}", tokens_);
    Table kinds({fmt::format("{} on {}", work, device.name), "launches"});
    for (const auto& [kind, count] : launches.items()) kinds.add({kind, count.dump()});
    kinds.add({"total", std::to_string(launch_count)});
    kinds.print();
    fmt::print("\n");
    Table memory({"memory", "size"});
    memory.add({"weights", format_bytes(fit.weight_bytes)});
    const std::string states = model->spec().is_recurrent() ? fmt::format(", {} sequences", fit.counts.sequences) : "";
    memory.add({fmt::format("cache of {} tokens{}", fit.options.cache_tokens, states),
                format_bytes(fit.cache_bytes - fit.snapshot_bytes)});
    if (fit.snapshot_bytes > 0) {
      memory.add({fmt::format("{} snapshots", fit.counts.snapshots), format_bytes(fit.snapshot_bytes)});
    }
    memory.add({"largest step", format_bytes(fit.working_bytes)});
    memory.add({"total", format_bytes(fit.bytes())});
    memory.print();
  }

 private:
  ModelChoice model_;
  ProjectorChoice projector_;
  int tokens_ = 1, seconds_ = 0;
  bool steps_ = false, json_ = false;
};

const Registration<PlanCommand> registration({.name = "plan",
                                              .summary = "Show a model's launches and memory, without loading it",
                                              .example = "skerry plan model.gguf --device cuda --tokens 512"});

}  // namespace
}  // namespace skerry::cli
