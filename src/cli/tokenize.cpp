#include <fmt/base.h>

#include "cli/command.h"
#include "cli/text_file.h"
#include "skerry/language_model.h"
#include "skerry/progress_bar.h"

namespace skerry::cli {
namespace {

class Tokenize : public Command {
 public:
  void declare(Options& options) override {
    options.add("MODEL,-m,--model", model_, "A model, a vocabulary-only GGUF file, or a folder with a tokenizer.json")
        .required();
    options.add("-f,--file", files_, "A text, or - for standard input; repeat it for a line of output each")
        .value_name("FILE");
    options.add("-p,--prompt", prompt_, "The text itself, in place of a file").value_name("TEXT");
    options.add("--add-special", add_special_, "Add the BOS and EOS that the model asks for");
    options.add("--no-parse-special", plain_, "Read the spellings of control tokens as plain text");
  }

  void run() override {
    if (files_.empty() == !prompt_) throw UsageError("give either --file or --prompt");
    const Tokenizer tokenizer = open_tokenizer(model_, progress_bar());
    if (prompt_) print(tokenizer, *prompt_);
    for (const std::string& file : files_) print(tokenizer, read_saved_bytes(file));
  }

 private:
  void print(const Tokenizer& tokenizer, std::string_view text) const {
    std::string ids;
    for (const Token token : tokenizer.encode(text, {.add_special = add_special_, .parse_control = !plain_})) {
      ids.append(ids.empty() ? "" : ", ").append(std::to_string(token));
    }
    fmt::println("[{}]", ids);
  }

  std::string model_;
  std::vector<std::string> files_;
  std::optional<std::string> prompt_;
  bool add_special_ = false;
  bool plain_ = false;
};

const Registration<Tokenize> registration({.name = "tokenize",
                                           .summary = "Print a text's token ids as a JSON array",
                                           .example = "skerry tokenize model.gguf --file prompt.txt"});

}  // namespace
}  // namespace skerry::cli
