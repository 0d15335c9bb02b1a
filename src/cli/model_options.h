// The options that commands share.
#pragma once

#include <memory>
#include <string>

#include "cli/command.h"
#include "engine/engine.h"
#include "text/json.h"

namespace skerry {
struct LoadOptions;
}

namespace skerry::cli {

// --device and -t.
struct DeviceChoice {
  std::string name = "auto";
  int threads = 0;

  void declare(Options& options);
  std::shared_ptr<Device> open() const;
};

// -ngl, --n-cpu-moe, --split-mode, --tensor-split, --gpu-memory and --bus-speed.
class SplitChoice {
 public:
  void declare(Options& options);
  SplitOptions options() const;

 private:
  std::string mode_ = "layer", gpu_layers_ = "auto", shares_;
  std::optional<int> cpu_expert_layers_;
  std::optional<float> bus_speed_;
  bool all_experts_ = false;
  int64_t mebibytes_ = 0;
};

// Opens a path or a hub name, which it downloads if need be.
ModelFile open_model(const std::string& model);

// MODEL, the device, -c, -b and the cache's types.
struct ModelChoice {
  std::string model;
  DeviceChoice device;
  SplitChoice split;
  EngineOptions engine{.draft = "none"};

  void declare(Options& options,
               const std::string& context_help = "The context in tokens; 0 for the model's own, as far as it fits");
  LoadOptions load_options() const;
  std::unique_ptr<Engine> load() const;
};

// --cache-type-k and -v.
void declare_cache_types(Options& options, EngineOptions& engine);

// --draft, whose default is `usual`, and --draft-tokens.
void declare_draft(Options& options, EngineOptions& engine, const std::string& usual);

// The value of --chat-template-kwargs.
Json template_variables(const std::string& text);

// --temp, --top-k, --top-p, --min-p, --seed, the penalties and --ignore-eos.
void declare_sampling(Options& options, SamplingOptions& sampling);

}  // namespace skerry::cli
