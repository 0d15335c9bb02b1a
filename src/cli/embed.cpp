#include <fmt/ranges.h>

#include <ranges>

#include "cli/model_options.h"
#include "cli/text_file.h"
#include "skerry/language_model.h"

namespace skerry::cli {
namespace {

class Embed : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    options.add("TEXT", texts_, "The texts. Without any, each line of standard input is one");
    options.add("-f,--file", file_, "Each line of this file is a text, before any TEXT").value_name("FILE");
    options.add("--query", query_, "Score each text as an answer to this, with a reranker");
    options.add("--pooling", pooling_, "How tokens' vectors become one [the file's]").choices({"mean", "cls", "last"});
    options.add("--no-normalize", keeps_length_, "Do not scale embeddings to length 1");
    options.add("--truncate", truncates_, "Cut a text that is longer than the context");
  }

  void run() override {
    if (file_ || texts_.empty()) read_lines(file_.value_or("-"));
    if (query_ && (pooling_ || keeps_length_)) throw UsageError("--query gives scores, which are not pooled or scaled");
    const LanguageModel model(model_.model, model_.load_options());
    if (query_) {
      for (const float score : model.rerank(*query_, texts_, truncates_)) fmt::println("{}", score);
      return;
    }
    EmbeddingOptions options{.normalize = !keeps_length_, .truncate = truncates_};
    if (pooling_) options.pooling = pooling_named(*pooling_);
    for (const std::vector<float>& embedding : model.embed(texts_, options)) fmt::println("{}", embedding);
  }

 private:
  void read_lines(const std::string& path) {
    const std::string text = read_saved_text(path);
    std::vector<std::string> lines;
    for (const auto line : std::views::split(text, '\n')) lines.emplace_back(line.begin(), line.end());
    texts_.insert(texts_.begin(), lines.begin(), lines.end());
    if (texts_.empty()) throw UsageError((path == "-" ? "standard input" : path) + " holds no text");
  }

  ModelChoice model_;
  std::vector<std::string> texts_;
  std::optional<std::string> file_, query_, pooling_;
  bool keeps_length_ = false, truncates_ = false;
};

const Registration<Embed> registration({
    .name = "embed",
    .summary = "Print each text's embedding as a line of JSON, or its score against a query",
    .example = "skerry embed sentence-transformers/all-MiniLM-L6-v2 \"A skerry is a rocky island.\"\n"
               "skerry embed cross-encoder/ms-marco-MiniLM-L6-v2 --query \"What is a skerry?\" -f passages.txt",
});

}  // namespace
}  // namespace skerry::cli
