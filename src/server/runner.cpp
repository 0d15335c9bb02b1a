#include "server/runner.h"

#include <algorithm>
#include <future>

#include "backends/devices.h"
#include "base/error.h"
#include "engine/fit.h"
#include "files/encoders.h"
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
  const Fusions fusions = device->fusions();
  DeviceInfo info = device->info(), unlimited = info;
  unlimited.total_bytes = 0;
  const Fit whole = fit_model(*model, unlimited, fusions, options.engine);
  EngineOptions sizes = options.engine;
  if (has_audio_encoder(file)) {
    hearing_ = audio_footprint(file, fusions);
    info.free_bytes -= std::min(info.free_bytes, hearing_.total());
    const int context = fit_model(*model, info, fusions, sizes).options.context;
    if (context < whole.options.context) sizes.context = context;
  }
  wanted_bytes_ = whole.bytes() + hearing_.total() + kSpareBytes / 2;
  engine_ = std::make_unique<Engine>(file, std::move(device), with_ample_cache(sizes, whole, info), LoadStep::fit);
  const Fit& fit = engine_->fit();
  // Programs share their working memory.
  const size_t working = std::max(fit.working_bytes, hearing_.scratch);
  plan_ = {info.name, fit.weight_bytes + hearing_.weights, fit.cache_bytes, working, fit.options, layers};
}

void Runner::load(LoadStep until, const Progress& progress, Metrics& metrics) {
  if (until == LoadStep::fit) return;
  engine_->load(LoadStep::alloc);
  for_hearing_.hold(*engine_->shared_device(), plan_.bytes() - engine_->fit().bytes());
  if (until == LoadStep::alloc) return;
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
  for_hearing_ = {};
  if (has_audio_encoder(engine_->file())) ears_.emplace(*engine_, engine_->file()).load();
  worker_.emplace(*engine_, metrics);
}

const AudioEncoder& Runner::ears() const {
  require(ears_.has_value(), "input_audio: the model has no audio encoder; --mmproj names one that is in another file");
  return *ears_;
}

const Prompter& Runner::prompter() const {
  require(prompter_.has_value(), "{}", no_prompter_);
  return *prompter_;
}

}  // namespace skerry::server
