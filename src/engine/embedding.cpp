#include "engine/embedding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "models/model.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry {
namespace {

TextPooling choose_pooling(const Engine& engine, const EmbeddingOptions& options) {
  const TextPooling usual = engine.spec().bidirectional ? TextPooling::mean : TextPooling::last;
  const TextPooling pooling = options.pooling.value_or(find_pooling(engine.file().metadata).value_or(usual));
  require(pooling != TextPooling::rank && !is_reranker(engine), "the model is a reranker, and gives no embeddings");
  return pooling;
}

std::vector<float> scaled(std::span<const double> sum, int count, bool normalize) {
  const double length = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0));
  const double divisor = normalize && length > 0 ? length : count;
  std::vector<float> embedding(sum.size());
  std::ranges::transform(sum, embedding.begin(), [&](double value) { return static_cast<float>(value / divisor); });
  return embedding;
}

}  // namespace

bool is_reranker(const Engine& engine) { return engine.file().find("cls.output.weight") != nullptr; }

std::vector<int32_t> embedding_tokens(const Engine& engine, std::string_view text, bool truncate) {
  std::vector<int32_t> tokens = engine.tokenizer().encode(text, {.add_special = true});
  if (const int context = engine.options().context; truncate && std::ssize(tokens) > context) {
    if (tokens.back() == engine.tokenizer().eos()) tokens[context - 1] = tokens.back();
    tokens.resize(context);
  }
  return tokens;
}

Request embedding_request(const Engine& engine, std::vector<int32_t> tokens, const EmbeddingOptions& options,
                          std::function<void(std::vector<float>)> on_result) {
  const TextPooling pooling = choose_pooling(engine, options);
  require(!tokens.empty(), "the text has no tokens");
  const int end = static_cast<int>(tokens.size());
  const int first = pooling == TextPooling::last ? end - 1 : 0, last = pooling == TextPooling::first ? 0 : end - 1;
  Request request{.prompt = std::move(tokens), .max_tokens = 0};
  request.wants_hidden = true;
  request.logits_from = engine.spec().bidirectional ? 0 : first;
  request.on_logits = [=, sum = std::vector<double>(), on_result = std::move(on_result)](
                          int position, std::span<const float> hidden) mutable {
    if (position < first || position > last) return;
    sum.resize(hidden.size());
    std::ranges::transform(sum, hidden, sum.begin(), std::plus());
    if (position == last) on_result(scaled(sum, last - first + 1, options.normalize));
  };
  return request;
}

Request ranking_request(const Engine& engine, std::string_view query, std::string_view document, bool truncate,
                        std::function<void(float)> on_result) {
  const Tokenizer& tokenizer = engine.tokenizer();
  require(is_reranker(engine) && tokenizer.bos() && tokenizer.eos(), "the model is not a reranker");
  const int64_t classes = engine.file().find("cls.output.weight")->shape[0];
  require(classes == 1, "a reranker gives one score, but this classifier has {} classes", classes);
  std::vector<int32_t> first = tokenizer.encode(query), second = tokenizer.encode(document);
  const size_t room = std::max(engine.options().context - 3, 0);  // beside the tokens that frame the two
  while (truncate && first.size() + second.size() > room) (first.size() > second.size() ? first : second).pop_back();

  Request request;
  request.prompt = {*tokenizer.bos()};
  request.max_tokens = 0;
  for (const std::vector<int32_t>* text : {&first, &second}) {
    request.second_text = static_cast<int>(request.prompt.size());
    request.prompt.insert(request.prompt.end(), text->begin(), text->end());
    request.prompt.push_back(*tokenizer.eos());
  }
  request.on_logits = [on_result = std::move(on_result)](int position, std::span<const float> scores) {
    if (position == 0) on_result(scores[0]);
  };
  return request;
}

}  // namespace skerry
