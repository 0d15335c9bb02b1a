#include <bit>

#include "cli/model_options.h"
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
  }

  void run() override {
    if (model_.engine.context == 0) model_.engine.context = std::ssize(ids_);
    const std::unique_ptr<Engine> engine = model_.load();
    OutputFile file(output_);
    engine->complete({.prompt = ids_, .max_tokens = 0, .on_logits = [&](int, std::span<const float> logits) {
                        file.write(std::as_bytes(logits));
                      }});
    file.commit();
  }

 private:
  ModelChoice model_;
  std::vector<int> ids_;
  std::string output_;
};

const Registration<Logits> registration({.name = "logits",
                                         .summary = "Write the logits that follow each of some tokens",
                                         .example = "skerry logits model.gguf --ids 1,2,3 -o logits.f32"});

}  // namespace
}  // namespace skerry::cli
