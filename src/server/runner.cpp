#include "server/runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <utility>

#include "base/error.h"
#include "engine/drafting_model.h"
#include "engine/fit.h"
#include "files/encoders.h"
#include "server/long_text.h"
#include "text/grammar/grammar.h"

namespace skerry::server {
namespace {

// Requests share the cache, so one short context would let few of them run at once.
constexpr int64_t kAmpleCacheTokens = 1 << 16;
constexpr size_t kSpareBytes = size_t{2} << 30;

// Takes at most half of the memory that one whole context leaves.
EngineOptions with_ample_cache(EngineOptions options, const Fit& whole, size_t free_bytes) {
  if (options.context != 0 || options.cache_tokens != 0 || whole.cache_bytes == 0) return options;
  const EngineOptions& sizes = whole.options;
  const size_t spare = free_bytes - std::min(free_bytes, whole.bytes() + options.bytes_set_aside + kSpareBytes);
  const int64_t affordable = sizes.cache_tokens + spare / 2 / (whole.cache_bytes / sizes.cache_tokens + 1);
  const int64_t tokens = std::min({kAmpleCacheTokens, int64_t{sizes.context} * sizes.max_sequences, affordable});
  if (tokens > sizes.cache_tokens) options.cache_tokens = static_cast<int>(tokens);
  return options;
}

}  // namespace

size_t MemoryPlan::bytes() const {
  size_t sum = 0;
  for (const DeviceBytes& device : devices) sum += device.total();
  return sum;
}

size_t MemoryPlan::gpu_bytes() const {
  size_t sum = 0;
  for (const DeviceBytes& device : devices) sum += is_gpu(device.name) ? device.total() : 0;
  return sum;
}

std::string MemoryPlan::device_names() const {
  std::string names;
  for (const DeviceBytes& device : devices) names += (names.empty() ? "" : ",") + device.name;
  return names;
}

Runner::Runner(const ModelFile& file, const RunnerOptions& options) : chat_template_(options.chat_template) {
  const std::unique_ptr<Model> model = read_drafting_model(file, options.engine.draft);
  EngineOptions sizes = options.engine;
  DeviceList devices =
      open_devices(options.device, options.threads, sizes.split, [&] { return total_bytes(model->spec().weights); });
  std::vector<FitDevice> unlimited = fit_devices(devices);
  size_t free_bytes = 0;
  for (FitDevice& device : unlimited) {
    const size_t limit = sizes.split.gpu_bytes > 0 ? sizes.split.gpu_bytes : SIZE_MAX;
    if (!device.is_host) free_bytes += std::min(device.info.free_bytes, limit);
    device.info.total_bytes = 0;
  }
  EngineOptions unbounded = sizes;
  unbounded.split.gpu_bytes = 0;
  const Fit whole = fit_model(*model, unlimited, unbounded);
  if (has_audio_encoder(file)) hearing_ = audio_footprint(file, unlimited[0].fusions);
  sizes.bytes_set_aside = hearing_.total();
  wanted_bytes_ = whole.bytes() + hearing_.total() + kSpareBytes / 2;
  engine_ =
      std::make_unique<Engine>(file, std::move(devices), with_ample_cache(sizes, whole, free_bytes), LoadStep::fit);
  const Fit& fit = engine_->fit();
  plan_ = {fit.devices, fit.options, static_cast<int>(fit.assignment.layers.size()), fit.gpu_layers};
  DeviceBytes& first = plan_.devices[0];
  first.weights += hearing_.weights;
  first.working = std::max(first.working, hearing_.scratch);  // programs share it
}

void Runner::load(LoadStep until, const Progress& progress, Metrics& metrics) {
  if (until == LoadStep::fit) return;
  engine_->load(LoadStep::alloc);
  for_hearing_.hold(*engine_->shared_device(), plan_.devices[0].total() - engine_->fit().devices[0].total());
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

ChatPrompt Runner::render(Conversation conversation) const {
  std::string said;
  for (const Message& message : conversation.messages) said += message.content;
  refuse_far_too_long(engine_->tokenizer(), std::exchange(said, {}), plan_.sizes.context);
  return prompter().render(std::move(conversation));
}

std::vector<Token> Runner::encode(const ChatPrompt& prompt) const {
  refuse_far_too_long(engine_->tokenizer(), text_of(prompt), plan_.sizes.context);
  return prompter().encode(prompt);
}

std::vector<Token> Runner::encode(const Json& prompt, bool parse_control) const {
  const Tokenizer& tokenizer = engine_->tokenizer();
  std::vector<Token> tokens;
  const std::span<const Json> items = prompt.is_array() ? prompt.items() : std::span(&prompt, 1);
  for (const Json& item : items) {
    if (item.is_string()) {
      refuse_far_too_long(tokenizer, item.text(), plan_.sizes.context);
      if (std::ssize(tokens) > Json::kMaxValues + plan_.sizes.context)
        prompt_too_long(std::ssize(tokens), plan_.sizes.context, true);
      const std::vector<Token> more = tokenizer.encode(item.text(), {&item == items.data(), parse_control});
      tokens.insert(tokens.end(), more.begin(), more.end());
      continue;
    }
    const int64_t token = item.integer().value_or(-1);
    if (token < 0 || token > INT32_MAX) fail("expected a text or a token, got {:.100}", item.dump());
    tokens.push_back(static_cast<Token>(token));
  }
  if (tokens.empty() && prompt.is_string() && tokenizer.bos()) tokens.push_back(*tokenizer.bos());
  return tokens;
}

std::string text_of(const ChatPrompt& prompt) {
  std::string text;
  for (const TextPiece& piece : prompt.pieces) text += piece.text;
  return text;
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
