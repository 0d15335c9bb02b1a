#include <algorithm>
#include <cstdlib>
#include <new>

#include "api/c_boundary.h"
#include "skerry/language_model.h"

using namespace skerry;

struct skerry_model {
  LanguageModel model;
};

struct skerry_stream {
  Stream stream;
  std::optional<std::string> text;
  std::optional<Generation> generation;
};

namespace {

// For skerry_free, with a closing zero.
template <class T>
T* hand_over(std::span<const T> values) {
  auto* copy = static_cast<T*>(std::malloc(values.size_bytes() + sizeof(T)));
  if (copy == nullptr) throw std::bad_alloc();
  *std::ranges::copy(values, copy).out = 0;
  return copy;
}

template <class T>
std::optional<T> unless_negative(T value) {
  return value < 0 ? std::nullopt : std::optional(value);
}

std::string_view or_empty(const char* text) { return text != nullptr ? text : ""; }

std::vector<std::string> copy_texts(std::span<const char* const> given) {
  std::vector<std::string> texts;
  for (const char* text : given) texts.emplace_back(PRESENT(text));
  return texts;
}

template <class T>
std::optional<T> unless_null(const T* value) {
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

SplitOptions split_of(const skerry_load_options& given) {
  const float* tensor_split = given.tensor_split;
  const auto shares = ARRAY(tensor_split, given.tensor_split_count);
  return {.mode = given.split_mode != nullptr ? split_mode_named(given.split_mode) : SplitMode::layer,
          .shares = {shares.begin(), shares.end()},
          .gpu_layers = unless_null(given.gpu_layers),
          .cpu_expert_layers = unless_null(given.cpu_expert_layers),
          .gpu_bytes = given.gpu_bytes,
          .bus_speed = unless_null(given.bus_speed)};
}

GenerateOptions convert(const skerry_generate_options* given) {
  if (given == nullptr) return {};
  GenerateOptions options{.sampling = {.temperature = unless_negative(given->temperature),
                                       .top_k = unless_negative(given->top_k),
                                       .top_p = unless_negative(given->top_p),
                                       .min_p = unless_negative(given->min_p),
                                       .repeat_penalty = unless_negative(given->repeat_penalty),
                                       .seed = unless_negative(given->seed),
                                       .ignore_eos = given->ignore_eos != 0}};
  if (given->max_tokens >= 0) options.max_tokens = given->max_tokens;
  const char* const* stop = given->stop;
  options.stop = copy_texts(ARRAY(stop, given->stop_count));
  options.json_schema = or_empty(given->json_schema);
  options.grammar = or_empty(given->grammar);
  return options;
}

}  // namespace

skerry_status skerry_model_load(const char* name, const skerry_load_options* options, skerry_model** model) {
  return guarded([&] {
    auto& result = *PRESENT(model);
    const skerry_load_options given = options != nullptr ? *options : skerry_load_options{};
    LoadOptions load{.threads = given.threads, .engine = {.context = given.context, .split = split_of(given)}};
    if (given.device != nullptr) load.device = given.device;
    if (given.chat_template != nullptr) load.chat_template = given.chat_template;
    if (given.cache_type_k != nullptr) load.engine.cache_type_k = given.cache_type_k;
    if (given.cache_type_v != nullptr) load.engine.cache_type_v = given.cache_type_v;
    if (given.draft != nullptr) load.engine.draft = given.draft;
    load.engine.draft_tokens = given.draft_tokens;
    if (given.snapshot_bytes != 0) load.engine.snapshot_bytes = given.snapshot_bytes;
    result = new skerry_model{LanguageModel(PRESENT(name), load)};
  });
}

skerry_status skerry_tokenize(const skerry_model* model, const char* text, size_t bytes, int flags, int32_t** tokens,
                              size_t* count) {
  return guarded([&] {
    const auto results = std::tie(*PRESENT(tokens), *PRESENT(count));
    const EncodeOptions options{(flags & SKERRY_ADD_SPECIAL) != 0, (flags & SKERRY_PARSE_CONTROL) != 0};
    const std::vector<Token> ids =
        PRESENT(model)->model.tokenizer().encode({ARRAY(text, bytes).data(), bytes}, options);
    std::get<0>(results) = hand_over<Token>(ids);
    std::get<1>(results) = ids.size();
  });
}

skerry_status skerry_detokenize(const skerry_model* model, const int32_t* tokens, size_t count, char** text,
                                size_t* bytes) {
  return guarded([&] {
    const auto results = std::tie(*PRESENT(text), *PRESENT(bytes));
    const std::string decoded = PRESENT(model)->model.tokenizer().decode(ARRAY(tokens, count));
    std::get<0>(results) = hand_over<char>(decoded);
    std::get<1>(results) = decoded.size();
  });
}

skerry_status skerry_embed(const skerry_model* model, const char* const* texts, size_t count, int flags,
                           float** embeddings, size_t* size) {
  return guarded([&] {
    auto results = std::tie(*PRESENT(embeddings), *PRESENT(size));
    const EmbeddingOptions options{.normalize = (flags & SKERRY_NO_NORMALIZE) == 0,
                                   .truncate = (flags & SKERRY_TRUNCATE) != 0};
    std::vector<float> rows;
    for (const std::vector<float>& row : PRESENT(model)->model.embed(copy_texts(ARRAY(texts, count)), options)) {
      rows.insert(rows.end(), row.begin(), row.end());
    }
    results = std::tuple(hand_over<float>(rows), count == 0 ? 0 : rows.size() / count);
  });
}

skerry_status skerry_rerank(const skerry_model* model, const char* query, const char* const* documents, size_t count,
                            int flags, float* scores) {
  return guarded([&] {
    const std::span<float> results = ARRAY(scores, count);
    std::ranges::copy(PRESENT(model)->model.rerank(PRESENT(query), copy_texts(ARRAY(documents, count)),
                                                   (flags & SKERRY_TRUNCATE) != 0),
                      results.begin());
  });
}

skerry_generate_options skerry_default_generate_options() {
  return {.max_tokens = -1, .top_k = -1, .temperature = -1, .top_p = -1, .min_p = -1, .repeat_penalty = -1, .seed = -1};
}

skerry_status skerry_stream_tokens(const skerry_model* model, const int32_t* tokens, size_t count,
                                   const skerry_generate_options* options, skerry_stream** stream) {
  return guarded([&] {
    auto& result = *PRESENT(stream);
    const std::span<const Token> ids = ARRAY(tokens, count);
    result = new skerry_stream{PRESENT(model)->model.stream({{ids.begin(), ids.end()}}, convert(options))};
  });
}

skerry_status skerry_stream_chat(const skerry_model* model, const char* messages_json, const char* tools_json,
                                 const char* variables_json, const skerry_generate_options* options,
                                 skerry_stream** stream) {
  return guarded([&] {
    auto& result = *PRESENT(stream);
    Prompt prompt =
        PRESENT(model)->model.chat_prompt(PRESENT(messages_json), {or_empty(tools_json), or_empty(variables_json)});
    result = new skerry_stream{model->model.stream(std::move(prompt), convert(options))};
  });
}

skerry_status skerry_stream_next(skerry_stream* stream, const char** text, size_t* bytes) {
  return guarded([&] {
    auto results = std::tie(*PRESENT(text), *PRESENT(bytes));
    std::optional<std::string>& next = PRESENT(stream)->text;
    next = stream->stream.poll();
    results = std::tuple(next ? next->c_str() : nullptr, next ? next->size() : 0);
  });
}

skerry_status skerry_stream_finish(skerry_stream* stream, skerry_generation* generation) {
  return guarded([&] {
    auto& result = *PRESENT(generation);
    std::optional<Generation>& done = PRESENT(stream)->generation;
    if (!done) done = stream->stream.finish();
    result = {.reason = finish_reason_name(done->reason),
              .text = done->text.c_str(),
              .text_bytes = done->text.size(),
              .tokens = done->tokens.data(),
              .token_count = done->tokens.size(),
              .prompt_tokens = done->prompt_tokens,
              .reused_tokens = done->reused_tokens,
              .drafted_tokens = done->drafted_tokens,
              .accepted_tokens = done->accepted_tokens};
  });
}

void skerry_model_free(skerry_model* model) { delete model; }
void skerry_stream_free(skerry_stream* stream) { delete stream; }
