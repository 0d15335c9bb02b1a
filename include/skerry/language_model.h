// Load a model, and generate or stream text. Any failure is a skerry::Error.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/embedding.h"    // EmbeddingOptions
#include "engine/engine.h"       // EngineOptions, SamplingOptions, Completion
#include "files/progress.h"      // Progress
#include "text/chat_template.h"  // ChatMessage, ChatOptions, ChatTemplate, Tokenizer

namespace skerry {

struct LoadOptions {
  std::string device = "auto";  // auto, cpu, cuda, cuda:N, metal or reference; or several, as in "cuda:0,cuda:1"
  int threads = 0;              // for the CPU; 0 for one on each core
  EngineOptions engine;
  std::optional<std::string> chat_template;  // Jinja, in place of the model's
  Progress progress;                         // of a download, and then of reading the weights
};

struct Prompt {
  std::vector<Token> tokens;
  bool starts_text = false;  // the answer begins a text, as in a chat, and does not continue the prompt
};

struct GenerateOptions {
  int max_tokens = std::numeric_limits<int>::max();
  SamplingOptions sampling;
  std::vector<std::string> stop;     // the answer ends before any of these
  std::string json_schema, grammar;  // the answer obeys the one that is not empty. The grammar is GBNF
};

struct Generation : Completion {
  std::string text;
};

// An answer under way, which advances as it is read. Destroying it cancels its request. It keeps its model alive.
class Stream {
 public:
  // The next whole characters, or nothing at the end.
  std::optional<std::string> next();

  // The same, but it runs at most one batch, so the text may be empty. Between calls, a caller can look for signals.
  std::optional<std::string> poll();

  // Returns at once, on any thread. What was already generated can still be read.
  void cancel() const;

  // Runs the request to its end, and gives the whole answer.
  Generation finish();

 private:
  friend class LanguageModel;
  struct Handle;
  std::shared_ptr<Handle> handle_;
};

// Copies share one engine, and every method is thread-safe. Requests that are under way together share batches.
class LanguageModel {
 public:
  // A GGUF file, a folder of safetensors, or a hub name, which is downloaded if need be.
  explicit LanguageModel(std::string_view model, const LoadOptions& options = {});

  const Tokenizer& tokenizer() const;
  const ChatTemplate& chat_template() const;  // an Error for a base model
  int context() const;
  std::string device() const;

  // A text to continue, with the BOS that the model asks for. In both kinds, what spells a control token stays text.
  Prompt text_prompt(std::string_view text) const;
  Prompt chat_prompt(std::span<const ChatMessage> messages, const ChatOptions& options = {}) const;
  Prompt chat_prompt(std::string_view messages_json, const ChatOptions& options = {}) const;

  Stream stream(Prompt prompt, const GenerateOptions& options = {}) const;
  Generation generate(Prompt prompt, const GenerateOptions& options = {}) const;

  // A vector for each text. `progress` is called between batches, and may throw to give up.
  std::vector<std::vector<float>> embed(std::span<const std::string> texts, const EmbeddingOptions& options = {},
                                        const Progress& progress = {}) const;
  // A reranker's logit for each document: the higher, the better it answers the query.
  std::vector<float> rerank(std::string_view query, std::span<const std::string> documents, bool truncate = false,
                            const Progress& progress = {}) const;

 private:
  friend class Stream;
  struct State;
  std::shared_ptr<State> state_;
};

// Reads no weights. It also takes a vocabulary-only GGUF file, or a folder with only a tokenizer.json.
Tokenizer open_tokenizer(std::string_view model, const Progress& progress = {});

// "end_token", "stop_string", "max_tokens", "context_full" or "cancelled".
const char* finish_reason_name(FinishReason reason);

}  // namespace skerry
