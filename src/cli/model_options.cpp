#include "cli/model_options.h"

#include <charconv>
#include <ranges>

#include "api/loading.h"
#include "backends/devices.h"
#include "base/parse_double.h"
#include "files/hub.h"
#include "graph/cache_types.h"
#include "skerry/progress_bar.h"

namespace skerry::cli {

void DeviceChoice::declare(Options& options) {
  options.add("--device", name, "auto, cpu, cuda, cuda:N, metal or reference; a model may have several: cuda:0,cuda:1")
      .value_name("DEVICE");
  options.add("-t,--threads", threads, "CPU threads; 0 for one on each core").range(0, 1024);
}

std::shared_ptr<Device> DeviceChoice::open() const { return open_device(name, {.threads = threads}); }

void SplitChoice::declare(Options& all) {
  Options options = all.under("DIVIDING A MODEL");
  constexpr int kMaxInt = std::numeric_limits<int>::max();
  options.add("-ngl,--gpu-layers,--n-gpu-layers", gpu_layers_, "Layers that stay off the CPU: a number, all or auto")
      .value_name("N");
  options.add("-ncmoe,--n-cpu-moe", cpu_expert_layers_, "Keep the experts of the first so many layers on the CPU")
      .range(0, kMaxInt);
  options.add("-cmoe,--cpu-moe", all_experts_, "Keep all experts on the CPU");
  options.add("--gpu-memory", mebibytes_, "The most MiB to take of each GPU; 0 for all that is free").range(0, 1e9);
  options.add("--bus-speed", bus_speed_, "GB/s at which a GPU reads the CPU's weights; 0 for never [measured]")
      .range(0, 1e6);
  options.add("-sm,--split-mode", mode_, "How several devices divide a model")
      .choices({"none", "layer", "tensor", "row"});
  options.add("-ts,--tensor-split", shares_, "Each device's share, as in 3,1 [its free memory]").value_name("N,N");
}

SplitOptions SplitChoice::options() const {
  constexpr int kAll = std::numeric_limits<int>::max();
  SplitOptions split{.mode = split_mode_named(mode_),
                     .cpu_expert_layers = all_experts_ ? kAll : cpu_expert_layers_,
                     .gpu_bytes = mebibytes_ << 20,
                     .bus_speed = bus_speed_};
  if (gpu_layers_ == "all") {
    split.gpu_layers = kAll;
  } else if (gpu_layers_ != "auto" && gpu_layers_ != "-1") {
    uint64_t layers = 0;
    const char* end = gpu_layers_.data() + gpu_layers_.size();
    const auto [stop, error] = std::from_chars(gpu_layers_.data(), end, layers);
    if (error != std::errc() || stop != end) {
      throw UsageError("-ngl: expected a number, all or auto, got '" + gpu_layers_ + "'");
    }
    split.gpu_layers = static_cast<int>(std::min<uint64_t>(layers, kAll));
  }
  for (const auto part : std::views::split(shares_, ',')) {
    const std::string text(part.begin(), part.end());
    double share = 0;
    const auto [stop, error] = parse_double(text.data(), text.data() + text.size(), share);
    if (error != std::errc() || stop != text.data() + text.size()) {
      throw UsageError("--tensor-split: expected numbers with commas between them, got '" + shares_ + "'");
    }
    split.shares.push_back(static_cast<float>(share));
  }
  if (split.mode == SplitMode::tensor && !split.shares.empty()) {
    throw UsageError("--tensor-split goes with --split-mode layer: a split by tensors gives even shares");
  }
  return split;
}

ModelFile open_model(const std::string& model) { return open_model_file(resolve_model(model, progress_bar())); }

void ModelChoice::declare(Options& options, const std::string& context_help) {
  options
      .add("MODEL,-m,--model", model,
           "A GGUF file, a folder of safetensors, a hub's owner/repo[:quant], or Ollama's name:tag")
      .required();
  device.declare(options);
  split.declare(options);
  options.add("-c,--ctx-size", engine.context, context_help).range(0, EngineOptions::kMaxContext);
  options
      .add("-b,-ub,--batch-size,--ubatch-size", engine.batch_tokens,
           "The most tokens in one step; 0 for 512 on the CPU and 2048 on a GPU")
      .range(0, EngineOptions::kMaxBatchTokens);
  declare_cache_types(options, engine);
}

void declare_cache_types(Options& all, EngineOptions& engine) {
  Options options = all.under("CACHE");
  std::vector<std::string> types;
  types.reserve(std::size(kCacheTypes));
  for (const Type type : kCacheTypes) types.push_back(info(type).name);
  options.add("-ctk,--cache-type-k", engine.cache_type_k, "How the cache holds keys").choices(types);
  options.add("-ctv,--cache-type-v", engine.cache_type_v, "How it holds values").choices(types);
  options
      .add("--snapshot-bytes", engine.snapshot_bytes,
           "Room for the snapshots from which recurrent and windowed models reuse a prefix [fitted to the memory]")
      .range(0, 1e18);
}

void declare_draft(Options& all, EngineOptions& engine, const std::string& usual) {
  Options options = all.under("SPECULATION");
  engine.draft = usual;
  options
      .add("--draft,-md,--model-draft", engine.draft,
           "What guesses tokens ahead: auto, none, ngram (the context), mtp (the file's head) or a smaller model")
      .value_name("KIND|MODEL");
  options.add("--draft-tokens", engine.draft_tokens, "The length of every draft; 0 follows acceptance and load")
      .range(0, EngineOptions::kMaxDraftTokens);
}

LoadOptions ModelChoice::load_options() const {
  LoadOptions options{.device = device.name, .threads = device.threads, .engine = engine, .progress = progress_bar()};
  options.engine.split = split.options();
  return options;
}

std::unique_ptr<Engine> ModelChoice::load() const { return load_engine(model, load_options()); }

Json template_variables(const std::string& text) {
  Json variables = Json::try_parse(text).value_or(Json());
  require_usage(variables.is_object(), R"(--chat-template-kwargs: expected a JSON object, as in {"name": "value"})");
  return variables;
}

void declare_sampling(Options& all, SamplingOptions& sampling) {
  Options options = all.under("SAMPLING");
  constexpr int kMaxInt = std::numeric_limits<int>::max();
  options.add("--temp", sampling.temperature, "Temperature; 0 picks the likeliest token [the file's, or 0.8]")
      .range(0, 1000);
  options.add("--top-k", sampling.top_k, "Keep this many tokens; 0 keeps all [the file's, or 40]").range(-1, kMaxInt);
  options.add("--top-p", sampling.top_p, "Keep this share of the probability [the file's, or 0.95]").range(0, 1);
  options.add("--min-p", sampling.min_p, "Drop tokens under this share of the likeliest [the file's, or 0.05]")
      .range(0, 1);
  options.add("--repeat-penalty", sampling.repeat_penalty, "Divides the logits of recent tokens [the file's, or 1]")
      .range(0.001, 1000);
  options.add("--presence-penalty", sampling.presence_penalty, "Is taken from the logits of recent tokens")
      .range(-100, 100);
  options.add("--frequency-penalty", sampling.frequency_penalty, "Is taken from them once for each appearance")
      .range(-100, 100);
  options.add("--repeat-last-n", sampling.repeat_last_n, "Tokens that count as recent; -1 for all [the file's, or 64]")
      .range(-1, kMaxInt);
  options.add("-s,--seed", sampling.seed, "Makes the answer repeatable [random]");
  options.add("--ignore-eos", sampling.ignore_eos, "Never draw a token that ends the answer");
}

}  // namespace skerry::cli
