#include "server/runner.h"

#include <algorithm>
#include <future>

#include "backends/devices.h"
#include "base/error.h"
#include "engine/fit.h"
#include "text/grammar/grammar.h"

namespace skerry::server {
namespace {

// Requests share the cache, so one short context would let few of them run at once.
constexpr int64_t kAmpleCacheTokens = 1 << 16;
constexpr size_t kSpareBytes = size_t{2} << 30;

// Takes at most half of the memory that one whole context leaves.
EngineOptions with_ample_cache(EngineOptions options, const Fit& whole, const DeviceInfo& device) {
  if (options.context != 0 || options.cache_tokens != 0 || whole.cache_bytes == 0) return options;
  const EngineOptions& sizes = whole.options;
  const size_t spare = device.free_bytes - std::min(device.free_bytes, whole.bytes() + kSpareBytes);
  const int64_t affordable = sizes.cache_tokens + spare / 2 / (whole.cache_bytes / sizes.cache_tokens + 1);
  const int64_t tokens = std::min({kAmpleCacheTokens, int64_t{sizes.context} * sizes.max_sequences, affordable});
  if (tokens > sizes.cache_tokens) options.cache_tokens = static_cast<int>(tokens);
  return options;
}

}  // namespace

Runner::Runner(const ModelFile& file, const RunnerOptions& options) : chat_template_(options.chat_template) {
  const std::unique_ptr<Model> model = read_model(file);
  const auto architecture = file.metadata.get<std::string>("general.architecture");
  const int layers = static_cast<int>(file.metadata.get<int64_t>(architecture + ".block_count")) + 1;
  const int on_gpu = options.gpu_layers.value_or(layers);
  require(on_gpu == 0 || on_gpu >= layers,
          "-ngl {}: a model cannot be split between the GPU and the CPU; give 0, or at least its {} layers", on_gpu,
          layers);

  std::shared_ptr<Device> device = open_device(on_gpu == 0 ? "cpu" : options.device, {.threads = options.threads});
  const DeviceInfo info = device->info();
  DeviceInfo unlimited = info;
  unlimited.total_bytes = 0;
  const Fit whole = fit_model(*model, unlimited, device->fusions(), options.engine);
  wanted_bytes_ = whole.bytes() + kSpareBytes / 2;
  engine_ =
      std::make_unique<Engine>(file, std::move(device), with_ample_cache(options.engine, whole, info), LoadStep::fit);
  const Fit& fit = engine_->fit();
  plan_ = {info.name, fit.weight_bytes, fit.cache_bytes, fit.working_bytes, fit.options, layers};
}

void Runner::load(LoadStep until, const Progress& progress, Metrics& metrics) {
  if (until < LoadStep::commit) return engine_->load(until);
  std::future<void> text_side = std::async(std::launch::async, [&] {
    engine_->grammars().trie();
    try {
      prompter_.emplace(engine_->file().metadata, engine_->tokenizer(), chat_template_);
    } catch (const Error& error) {
      if (chat_template_) throw;
      no_prompter_ = error.what();  // it can still complete texts
    }
  });
  engine_->load(until, progress);
  text_side.get();
  worker_.emplace(*engine_, metrics);
}

const Prompter& Runner::prompter() const {
  require(prompter_.has_value(), "{}", no_prompter_);
  return *prompter_;
}

}  // namespace skerry::server
