// llama.cpp's method, so that figures compare: the text is cut into chunks of one context, each is read on its own,
// and the tokens after its middle are scored.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>

#include "cli/model_options.h"
#include "cli/table.h"
#include "cli/text_file.h"
#include "skerry/progress_bar.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry::cli {
namespace {

class Mean {
 public:
  void add(double value) {
    ++count_;
    sum_ += value;
    squares_ += value * value;
  }
  int64_t count() const { return count_; }
  double value() const { return sum_ / count_; }
  double standard_error() const {
    return std::sqrt(std::max(squares_ / count_ - value() * value(), 0.0) / std::max<int64_t>(count_ - 1, 1));
  }

 private:
  int64_t count_ = 0;
  double sum_ = 0, squares_ = 0;
};

class Softmax {
 public:
  explicit Softmax(std::span<const float> logits)
      : logits_(logits), likeliest_(std::ranges::max_element(logits) - logits.begin()) {
    const float largest = logits[likeliest_];
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - largest);
    log_sum_ = largest + std::log(sum);
  }

  int32_t likeliest() const { return likeliest_; }
  double log_probability(size_t token) const { return logits_[token] - log_sum_; }

  double divergence_of(const Softmax& other) const {
    double sum = 0;
    for (size_t token = 0; token < logits_.size(); ++token) {
      const double own = log_probability(token);
      sum += std::exp(static_cast<float>(own)) * (own - other.log_probability(token));
    }
    return sum;
  }

 private:
  std::span<const float> logits_;
  int32_t likeliest_;
  double log_sum_;
};

class Perplexity : public Command {
 public:
  void declare(Options& options) override {
    model_.engine.context = 512;
    model_.declare(options, "The tokens in a chunk");
    options.add("-f,--file", file_, "The text").value_name("FILE").required();
    options.add("--chunks", chunks_, "Stop after this many chunks").range(1, 1e9);
    options.add("--against", against_, "Also give the KL divergence from this model").value_name("MODEL2");
    add_json_flag(options, json_);
  }

  void run() override {
    const int64_t context = model_.engine.context;
    if (context < 4) throw UsageError("-c: a chunk needs at least 4 tokens");
    const std::string text = read_saved_text(file_);
    engine_ = model_.load();
    const Tokenizer& tokenizer = engine_->tokenizer();
    const std::vector<Token> tokens = tokenizer.encode(text, {.add_special = true});
    require(std::ssize(tokens) >= context,
            "{}: a chunk needs {} tokens, but the text has only {}; -c sets a chunk's size", shown_path(file_), context,
            tokens.size());
    if (against_) load_baseline(text, tokens);

    const int64_t chunks = std::min<int64_t>(std::ssize(tokens) / context, chunks_.value_or(1e9));
    score_chunks(tokens, chunks);
    print(chunks);
  }

 private:
  void load_baseline(const std::string& text, const std::vector<Token>& tokens) {
    ModelChoice choice = model_;
    choice.model = *against_;
    baseline_ = choice.load();
    require(baseline_->vocabulary_size() == engine_->vocabulary_size() &&
                baseline_->tokenizer().encode(text, {.add_special = true}) == tokens,
            "{} and {} have different vocabularies", model_.model, *against_);
  }

  void score_chunks(const std::vector<Token>& tokens, int64_t chunks) {
    const Tokenizer& tokenizer = engine_->tokenizer();
    const int64_t context = model_.engine.context;
    const Progress progress = progress_bar(ProgressUnit::items, {});
    for (int64_t i = 0; i < chunks; ++i) {
      std::vector<Token> chunk(tokens.begin() + i * context, tokens.begin() + (i + 1) * context);
      if (tokenizer.adds_bos()) chunk[0] = tokenizer.bos().value_or(chunk[0]);
      progress("chunks", i, chunks);
      score(chunk);
    }
    progress("chunks", chunks, chunks);
  }

  void score(const std::vector<Token>& chunk) {
    Request request{.prompt = chunk, .max_tokens = 0, .logits_from = static_cast<int>(chunk.size() / 2)};
    request.prompt.pop_back();  // nothing follows it

    // The baseline runs only a step ahead, since a whole chunk's logits can take gigabytes.
    std::deque<std::vector<float>> expected;
    if (baseline_) {
      request.on_logits = [&](int, std::span<const float> row) { expected.emplace_back(row.begin(), row.end()); };
      baseline_->add(request);
    }
    request.on_logits = [&](int position, std::span<const float> row) {
      const Softmax actual(row);
      loss_.add(-actual.log_probability(chunk[position + 1]));
      if (!baseline_) return;
      while (expected.empty()) baseline_->step();
      const Softmax baseline(expected.front());
      baseline_loss_.add(-baseline.log_probability(chunk[position + 1]));
      divergence_.add(baseline.divergence_of(actual));
      same_top_.add(baseline.likeliest() == actual.likeliest() ? 1 : 0);
      expected.pop_front();
    };
    engine_->complete(request);
  }

  void print(int64_t chunks) const {
    nlohmann::ordered_json result{{"chunks", chunks}, {"tokens", loss_.count()}};
    std::string text = fmt::format("{} tokens scored in {} chunks\n", loss_.count(), chunks);
    const auto add = [&](const std::string& key, const char* name, double value, double error) {
      result[key] = value;
      result[key + "_error"] = error;
      text += fmt::format("{}: {:.6g} +/- {:.3g}\n", name, value, error);
    };
    const auto add_perplexity = [&](const char* key, const char* name, const Mean& loss) {
      add(key, name, std::exp(loss.value()), std::exp(loss.value()) * loss.standard_error());
    };
    add_perplexity("perplexity", "perplexity", loss_);
    if (baseline_) {
      add_perplexity("against_perplexity", "perplexity of the other model", baseline_loss_);
      add("kl_divergence", "KL divergence", divergence_.value(), divergence_.standard_error());
      add("same_top_token", "share with the same top token", same_top_.value(), same_top_.standard_error());
    }
    json_ ? print_json(result) : fmt::print("{}", text);
  }

  ModelChoice model_;
  std::string file_;
  std::optional<int> chunks_;
  std::optional<std::string> against_;
  bool json_ = false;

  std::unique_ptr<Engine> engine_, baseline_;
  Mean loss_, baseline_loss_, divergence_, same_top_;
};

const Registration<Perplexity> registration(
    {.name = "perplexity",
     .summary = "Measure how well a model predicts a text",
     .example = "skerry perplexity model-q4_k_m.gguf --file book.txt --against model-f16.gguf"});

}  // namespace
}  // namespace skerry::cli
