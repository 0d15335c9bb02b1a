// Embeddings in OpenAI's form and Ollama's, and reranking.
#include <openssl/evp.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/embedding.h"
#include "server/long_text.h"
#include "server/protocols/ollama.h"
#include "server/submission.h"

namespace skerry::server {
namespace {

constexpr size_t kMaxInputs = 2048;
constexpr size_t kPackedBytes = 32;  // a float, and the copies of its base64

using Vector = std::vector<float>;

template <class Result>
struct Results {
  std::vector<Result> values;
  int64_t tokens = 0;
};

// `make` is given an index, and a callback for that input's result.
template <class Result, class Make>
Results<Result> run_all(Submission& submission, size_t count, const Make& make) {
  require(count <= kMaxInputs, "{} inputs are past the limit of {} for one request", count, kMaxInputs);
  // The engine may still write to it after a client has gone.
  const auto results = std::make_shared<Results<Result>>(std::vector<Result>(count));
  std::vector<Request> requests;
  for (size_t index = 0; index < count; ++index) {
    requests.push_back(make(index, [results, index](Result value) { results->values[index] = std::move(value); }));
    submission.check(requests.back());
    results->tokens += std::ssize(requests.back().prompt);
  }
  for (size_t index = 0; index < count; ++index) submission.submit(static_cast<int>(index), std::move(requests[index]));
  while (submission.pending()) submission.updates();
  return std::move(*results);
}

std::string_view worth_reading(const Engine& engine, std::string_view text, bool truncate) {
  if (!truncate) refuse_far_too_long(engine.tokenizer(), text, engine.options().context);
  return at_most_enough(engine.tokenizer(), text, engine.options().context);
}

void shorten(Vector& embedding, size_t dimensions) {
  require(dimensions <= embedding.size(), "dimensions: the model has only {}, not {}", embedding.size(), dimensions);
  embedding.resize(dimensions);
  const double length = std::sqrt(std::inner_product(embedding.begin(), embedding.end(), embedding.begin(), 0.0));
  for (float& value : embedding) value = length > 0 ? static_cast<float>(value / length) : 0;
}

// `number_bytes` is the memory that each number takes on its way to the client.
Results<Vector> embed(Call& call, std::span<const Json> inputs, EmbeddingOptions options, size_t number_bytes,
                      std::optional<double> keep_alive = {}) {
  options.truncate = call.body.boolean("truncate").value_or(false);
  options.pooling = call.options.pooling;
  const std::optional<int> dimensions = call.body.integer("dimensions", 1);
  call.model();
  call.body.finish();
  Submission submission(call, call.acquire(keep_alive));
  const Engine& engine = submission.runner().engine();
  call.memory.add(std::min(inputs.size(), kMaxInputs) * engine.spec().width * number_bytes);
  Results<Vector> results = run_all<Vector>(submission, inputs.size(), [&](size_t index, const auto& on_result) {
    const Json& input = inputs[index];
    return embedding_request(
        engine,
        input.is_string()
            ? embedding_tokens(engine, worth_reading(engine, input.text(), options.truncate), options.truncate)
            : submission.runner().encode(input, false),
        options, on_result);
  });
  for (Vector& embedding : results.values) {
    if (dimensions) shorten(embedding, *dimensions);
  }
  return results;
}

std::string base64(const Vector& values) {
  const size_t bytes = values.size() * sizeof(float);
  std::string text((bytes + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), reinterpret_cast<const uint8_t*>(values.data()),
                  static_cast<int>(bytes));
  return text;
}

Json usage_json(int64_t tokens) { return {{"prompt_tokens", tokens}, {"total_tokens", tokens}}; }

HttpResponse openai_embeddings(Call& call) {
  call.body.only("encoding_format", {"float", "base64"});
  call.body.skip({"user"});
  const bool packed = call.body.take("encoding_format").is("base64");
  const Results<Vector> results =
      embed(call, read_prompts(call.body, "input"), {}, packed ? kPackedBytes : MemoryClaim::kValueBytes);
  Json data = Json::array();
  for (const Vector& embedding : results.values) {
    Json item = {{"object", "embedding"}, {"index", data.size()}};
    data.push(std::move(item.add("embedding", packed ? Json(base64(embedding)) : Json(embedding))));
  }
  Json json = {{"object", "list"}, {"model", call.model()}, {"usage", usage_json(results.tokens)}};
  return json_response(json.add("data", std::move(data)));
}

Results<Vector> embed_for_ollama(Call& call, std::string_view key, bool normalize) {
  Task task;
  read_ollama_options(call.body, task);
  std::vector<Json> inputs;
  for (std::string& text : call.body.strings(key)) inputs.emplace_back(std::move(text));
  if (call.body.take(key).is("")) inputs.clear();  // which only loads the model
  return embed(call, inputs, {.normalize = normalize}, MemoryClaim::kValueBytes, task.keep_alive);
}

HttpResponse ollama_embed(Call& call) {
  const Clock::time_point began = Clock::now();
  const Results<Vector> results = embed_for_ollama(call, "input", true);
  Json json = {{"model", call.body.string("model").value_or(call.model())},
               {"total_duration", std::chrono::nanoseconds(Clock::now() - began).count()},
               {"prompt_eval_count", results.tokens}};
  return json_response(json.add("embeddings", results.values));
}

HttpResponse ollama_embeddings(Call& call) {
  call.body.string("prompt");
  const Results<Vector> results = embed_for_ollama(call, "prompt", false);
  return json_response({{"embedding", results.values.empty() ? Vector() : results.values[0]}});
}

HttpResponse rerank(Call& call) {
  Fields& body = call.body;
  const std::string query = body.required_string("query"), &model = call.model();
  const std::vector<std::string> documents = body.strings("documents");
  if (documents.empty()) body.refuse("documents", "expected at least one");
  const size_t wanted = body.integer("top_n", 1).value_or(Fields::kMaxInt);
  const bool truncate = body.boolean("truncate").value_or(false),
             echoes = body.boolean("return_documents").value_or(false);
  body.finish();
  Submission submission(call, call.acquire());
  const Engine& engine = submission.runner().engine();
  const std::string_view asked = worth_reading(engine, query, truncate);
  const Results<float> scores = run_all<float>(submission, documents.size(), [&](size_t index, const auto& on_result) {
    return ranking_request(engine, asked, worth_reading(engine, documents[index], truncate), truncate, on_result);
  });
  std::vector<size_t> order(documents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores.values[index]; });
  Json results = Json::array();
  for (const size_t index : std::span(order).first(std::min(wanted, order.size()))) {
    Json result = {{"index", index}, {"relevance_score", 1 / (1 + std::exp(-double{scores.values[index]}))}};
    if (echoes) result.add("document", {{"text", documents[index]}});
    results.push(std::move(result));
  }
  return json_response(
      {{"model", model}, {"object", "list"}, {"usage", usage_json(scores.tokens)}, {"results", results}});
}

const Routes openai(Protocol::openai, {{"POST", "/v1/embeddings", Route::work, openai_embeddings}});
const Routes ollama(Protocol::ollama, {{"POST", "/api/embed", Route::work, ollama_embed},
                                       {"POST", "/api/embeddings", Route::work, ollama_embeddings}});
const Routes llama(Protocol::llama, {{"POST", "/v1/rerank", Route::work, rerank},
                                     {"POST", "/v1/reranking", Route::work, rerank},
                                     {"POST", "/rerank", Route::work, rerank}});

}  // namespace
}  // namespace skerry::server
