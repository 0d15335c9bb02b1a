// Embeddings of texts, and scores of how well a document answers a query. Each is a Request, so it shares batches with
// any others. Making one reads only what never changes in the engine, so any thread may.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "files/pooling.h"

namespace skerry {

struct EmbeddingOptions {
  // By default the file's, or else the mean for an encoder and the last token for a decoder.
  std::optional<TextPooling> pooling;
  bool normalize = true;  // to length 1
  bool truncate = false;  // cuts a text that is longer than the context, which is otherwise an Error
};

// Whether the model scores pairs. One that does gives no embeddings, and any other does.
bool is_reranker(const Engine& engine);

// With what the model puts round a text. What spells a control token stays text.
std::vector<int32_t> embedding_tokens(const Engine& engine, std::string_view text, bool truncate);

// `on_result` is called once, before on_finish, unless the request is cancelled. Set on_finish as you like.
Request embedding_request(const Engine& engine, std::vector<int32_t> tokens, const EmbeddingOptions& options,
                          std::function<void(std::vector<float> embedding)> on_result);

// The score is the classifier's logit: higher is better, and its sigmoid is a probability.
Request ranking_request(const Engine& engine, std::string_view query, std::string_view document, bool truncate,
                        std::function<void(float score)> on_result);

}  // namespace skerry
