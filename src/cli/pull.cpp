#include <fmt/base.h>

#include "cli/command.h"
#include "files/hub.h"
#include "skerry/progress_bar.h"

namespace skerry::cli {
namespace {

class Pull : public Command {
 public:
  void declare(Options& options) override {
    options.add("NAME", name_, "OWNER/REPO on the Hugging Face hub, with :QUANT to pick a GGUF file").required();
  }

  void run() override {
    const std::filesystem::path path = pull_model(name_, progress_bar());
    fmt::println("{}", path.string());
  }

 private:
  std::string name_;
};

const Registration<Pull> registration({.name = "pull",
                                       .summary = "Download or update a model, and print its path",
                                       .example = "skerry pull HuggingFaceTB/SmolLM2-135M-Instruct\n"
                                                  "skerry pull Qwen/Qwen3-8B-GGUF:Q4_K_M"});

}  // namespace
}  // namespace skerry::cli
