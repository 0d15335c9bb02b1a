#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/audio_options.h"
#include "cli/model_options.h"
#include "cli/table.h"
#include "engine/drafting_model.h"
#include "engine/step_splits.h"
#include "plan/describe.h"
#include "skerry/language_model.h"

namespace skerry::cli {
namespace {

nlohmann::ordered_json devices_json(const Fit& fit) {
  nlohmann::ordered_json devices = nlohmann::ordered_json::array();
  for (const DeviceBytes& device : fit.devices) {
    devices.push_back({{"name", device.name},
                       {"bytes", device.total()},
                       {"weight_bytes", device.weights},
                       {"cache_bytes", device.cache},
                       {"working_bytes", device.working}});
  }
  return devices;
}

void print_devices(const Fit& fit) {
  Table table({"device", "weights", "cache", "largest step", "total"});
  for (const DeviceBytes& device : fit.devices) {
    table.add({device.name, format_bytes(device.weights), format_bytes(device.cache), format_bytes(device.working),
               format_bytes(device.total())});
  }
  fmt::print("\n");
  table.print();
  fmt::print("\noffloaded {}/{} layers to GPU\n", fit.gpu_layers, fit.assignment.layers.size());
  if (!fit.departure.empty()) fmt::print("{}\n", fit.departure);
  if (const double speed = fit.bus.bytes_per_second; speed > 0) {
    fmt::print("the GPU takes a share of the CPU's work, over a bus of {:g} GB/s\n", speed / 1e9);
  }
}

class PlanCommand : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    declare_draft(options, model_.engine, "auto");
    options.add("--tokens", tokens_, "The tokens in the step").range(1, EngineOptions::kMaxBatchTokens);
    options.add("--audio", seconds_, "Plan the audio encoder instead, for so many seconds").range(0, 30);
    projector_.declare(options);
    options.add("--steps", steps_, "List every launch with its operands");
    add_json_flag(options, json_);
  }

  void run() override {
    const EngineOptions asked = model_.load_options().engine;
    const ModelFile file = open_model(model_.model);
    const std::vector<FitDevice> devices =
        fit_devices(model_.device.name, model_.device.threads, asked.split,
                    total_bytes(read_drafting_model(file, asked.draft)->spec().weights));
    const DeviceInfo& device = devices[0].info;
    FittedModel fitted = fit_drafting_model(file, devices, asked);
    const std::unique_ptr<Model>& model = fitted.model;
    Fit& fit = fitted.fit;
    require(tokens_ <= fit.options.context, "a step of {} tokens is longer than the context of {}", tokens_,
            fit.options.context);
    Graph hearing;
    if (seconds_ > 0) {
      const std::unique_ptr<AudioModel> encoder = read_audio_model(projector_.open_encoder(file));
      const Tensor samples = hearing.input(Type::F32, {int64_t{seconds_} * encoder->spec().rate});
      hearing.output(encoder->encode(samples).rows);
      fit.weight_bytes += total_bytes(encoder->spec().weights);
      fit.devices[0].weights += total_bytes(encoder->spec().weights);
    }
    const PlannedSplits planned = seconds_ > 0 ? PlannedSplits(hearing, {devices.data(), 1})
                                               : plan_splits(*model, devices, fit, Bucket::drawing(tokens_, 1));
    const std::vector<Split>& splits = planned.splits;
    for (int i = 0; i < std::ssize(fit.devices); ++i) {
      const size_t more = planned.working_bytes(i) - std::min(planned.working_bytes(i), fit.devices[i].working);
      fit.devices[i].working += more;
      fit.working_bytes += more;
    }

    nlohmann::ordered_json launches = nlohmann::ordered_json::object();
    size_t launch_count = 0, copied_bytes = 0;
    std::string listing;
    for (size_t index = 0; index < splits.size(); ++index) {
      const Schedule& schedule = planned.schedules[index];
      for (const Step& step : schedule.steps) launches[label(step)] = launches.value(label(step), 0) + 1;
      launch_count += schedule.steps.size();
      copied_bytes += splits[index].copied_bytes();
      listing += describe(splits[index], index, devices[splits[index].site].info.name, schedule) + "\n";
      if (steps_) listing += describe(schedule);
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
                  {"devices", devices_json(fit)},
                  {"layers", fit.assignment.layers.size()},
                  {"gpu_layers", fit.gpu_layers},
                  {"bus_speed", fit.bus.bytes_per_second / 1e9},
                  {"launches_by_kind", launches}});
      return;
    }
    fmt::print("{}\n", listing);
    const std::string work =
        seconds_ > 0 ? fmt::format("{} s of sound", seconds_) : fmt::format("a step of {}", tokens_);
    Table kinds({fit.devices.size() > 1 ? work : fmt::format("{} on {}", work, device.name), "launches"});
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
    if (fit.devices.size() > 1) print_devices(fit);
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
