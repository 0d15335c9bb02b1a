#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "cli/model_options.h"
#include "cli/passages.h"
#include "cli/text_file.h"
#include "skerry/language_model.h"
#include "skerry/progress_bar.h"

namespace skerry::cli {
namespace {

class Embed : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    options.add("TEXT", texts_, "The texts. Without any, each line of standard input is one");
    options.add("-f,--file", file_, "Each line of this file is a text, before any TEXT").value_name("FILE");
    options.add("-d,--documents", paths_, "A text file, or a folder of them, to cut into passages; may be repeated")
        .value_name("PATH");
    options.add("--query", query_, "Score each text as an answer to this, with a reranker");
    options.add("--pooling", pooling_, "How tokens' vectors become one [the file's]").choices({"mean", "cls", "last"});
    options.add("--no-normalize", keeps_length_, "Do not scale embeddings to length 1");
    options.add("--truncate", truncates_, "Cut a text that is longer than the context");
  }

  void run() override {
    require_usage(!query_ || (!pooling_ && !keeps_length_), "--query gives scores, which are not pooled or scaled");
    require_usage(paths_.empty() || (!file_ && texts_.empty() && !truncates_),
                  "--documents takes no TEXT, --file or --truncate");
    if (!paths_.empty()) return run_on_documents();
    if (file_ || texts_.empty()) read_lines(file_.value_or("-"));
    const LanguageModel model(model_.model, model_.load_options());
    for (const std::string& result : results(model)) fmt::println("{}", result);
  }

 private:
  void read_lines(const std::string& path) {
    const std::string text = read_saved_text(path);
    std::vector<std::string> lines;
    for (const auto line : std::views::split(text, '\n')) lines.emplace_back(line.begin(), line.end());
    texts_.insert(texts_.begin(), lines.begin(), lines.end());
    require_usage(!texts_.empty(), shown_path(path) + " holds no text");
  }

  void run_on_documents() {
    const std::vector<Passage> documents = read_documents(paths_);
    const LanguageModel model(model_.model, model_.load_options());
    const Tokenizer& tokenizer = model.tokenizer();
    // A pair has one more separator.
    const int64_t room = model.context() - (query_ ? std::ssize(tokenizer.encode(*query_)) + 1 : 0);
    const std::vector<Passage> passages = cut_to_fit(documents, [&](std::string_view text) {
      return std::ssize(tokenizer.encode(text, {.add_special = true})) <= room;
    });
    require(!passages.empty(), "--documents: there is no text in {}", fmt::format("{}", fmt::join(paths_, ", ")));
    for (const Passage& passage : passages) texts_.push_back(passage.text);
    const std::vector<std::string> all = results(model);
    for (size_t i = 0; i < all.size(); ++i) {
      const auto& [path, line, text] = passages[i];
      fmt::println(R"({{"path": {}, "line": {}, "text": {}, "{}": {}}})", Json(path).dump(), line, Json(text).dump(),
                   query_ ? "score" : "embedding", all[i]);
    }
  }

  // In JSON.
  std::vector<std::string> results(const LanguageModel& model) const {
    std::vector<std::string> texts;
    const auto add = [&](const auto& result) { texts.push_back(fmt::format("{}", result)); };
    const Progress progress = progress_bar(ProgressUnit::items);
    EmbeddingOptions options{.normalize = !keeps_length_, .truncate = truncates_};
    if (pooling_) options.pooling = pooling_named(*pooling_);
    if (query_) {
      std::ranges::for_each(model.rerank(*query_, texts_, truncates_, progress), add);
    } else {
      std::ranges::for_each(model.embed(texts_, options, progress), add);
    }
    return texts;
  }

  ModelChoice model_;
  std::vector<std::string> texts_, paths_;
  std::optional<std::string> file_, query_, pooling_;
  bool keeps_length_ = false, truncates_ = false;
};

const Registration<Embed> registration({
    .name = "embed",
    .summary = "Print each text's embedding as a line of JSON, or its score against a query",
    .example = "skerry embed sentence-transformers/all-MiniLM-L6-v2 \"A skerry is a rocky island.\"\n"
               "skerry embed sentence-transformers/all-MiniLM-L6-v2 --documents notes/ > notes.jsonl\n"
               "skerry embed cross-encoder/ms-marco-MiniLM-L6-v2 --query \"What is a skerry?\" -f passages.txt",
});

}  // namespace
}  // namespace skerry::cli
