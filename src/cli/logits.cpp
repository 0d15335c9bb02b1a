#include <algorithm>
#include <bit>
#include <numeric>

#include "cli/audio_options.h"
#include "cli/model_options.h"
#include "engine/page_pool.h"
#include "files/output_file.h"

namespace skerry::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

class Logits : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options, "The context in tokens; 0 for just enough");
    options.add("--ids", ids_, "The tokens, separated by commas").required();
    options.add("-o,--output", output_, "Gets a row of little-endian f32 for each token").value_name("FILE").required();
    options.add("--batch", model_.engine.batch_tokens, "The same as -b").range(0, EngineOptions::kMaxBatchTokens);
    options.add("--lengths", lengths_, "Cuts the tokens into sequences of these lengths, which run together");
    audio_.declare(options);
  }

  void run() override {
    if (lengths_.empty()) lengths_ = {static_cast<int>(ids_.size())};
    require_usage(std::ranges::min(lengths_) > 0 &&
                      std::accumulate(lengths_.begin(), lengths_.end(), int64_t{0}) == std::ssize(ids_),
                  "--lengths should be positive, and add up to the " + std::to_string(ids_.size()) + " tokens");
    if (model_.engine.context == 0 && audio_.files.empty()) model_.engine.context = std::ranges::max(lengths_);
    if (lengths_.size() > 1) {
      model_.engine.cache_tokens =
          std::max<int>(ids_.size() + 2 * kPageTokens * lengths_.size(), model_.engine.context);
    }
    audio_.set_aside(model_);
    const std::unique_ptr<Engine> engine = model_.load();
    OutputFile file(output_);
    std::vector<std::vector<float>> held(lengths_.size());  // all sequences but the first wait for their turn
    auto next = ids_.begin();
    for (size_t i = 0; i < lengths_.size(); next += lengths_[i++]) {
      const auto keep = [&, i](int, std::span<const float> logits) {
        if (i == 0) return file.write(std::as_bytes(logits));
        held[i].insert(held[i].end(), logits.begin(), logits.end());
      };
      Request request;
      request.prompt.assign(next, next + lengths_[i]);
      request.max_tokens = 0;
      request.on_logits = keep;
      if (i == 0) audio_.insert(*engine, request);
      engine->add(std::move(request));
    }
    while (engine->step()) continue;
    for (const std::vector<float>& logits : held) file.write(std::as_bytes(std::span(logits)));
    file.commit();
  }

 private:
  ModelChoice model_;
  AudioChoice audio_;
  std::vector<int> ids_, lengths_;
  std::string output_;
};

const Registration<Logits> registration({.name = "logits",
                                         .summary = "Write the logits that follow each of some tokens",
                                         .example = "skerry logits model.gguf --ids 1,2,3 -o logits.f32"});

}  // namespace
}  // namespace skerry::cli
