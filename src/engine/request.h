#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace skerry {

class Grammar;

// An option that is unset takes the file's general.sampling.* value, or else the default in its comment.
struct SamplingOptions {
  std::optional<float> temperature;        // 0.8; 0 picks the likeliest token
  std::optional<int> top_k;                // 40; 0 keeps all
  std::optional<float> top_p;              // 0.95
  std::optional<float> min_p;              // 0.05
  std::optional<float> repeat_penalty;     // 1
  std::optional<int> repeat_last_n;        // 64: the latest tokens that all three penalties count; -1 for all
  std::optional<float> presence_penalty;   // 0
  std::optional<float> frequency_penalty;  // 0
  std::optional<int64_t> seed;             // random if unset or -1
  std::map<int32_t, float> logit_bias;     // by token; -infinity bans one
  bool ignore_eos = false;                 // bans the tokens that end an answer
};

// Ends a model's reasoning once it has run for so many tokens, by drawing the token that closes it.
struct ReasoningLimit {
  int tokens = 0;
  std::optional<int32_t> opener;  // absent where the prompt has opened it
  int32_t closer = 0;
};

struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;  // by the model's own logits, before penalties, grammars and the temperature
};

using RequestId = int64_t;

enum class FinishReason { end_token, stop_string, max_tokens, context_full, cancelled };

struct Completion {
  FinishReason reason = FinishReason::cancelled;
  int prompt_tokens = 0;
  int reused_tokens = 0;          // those of the prompt that were found in the cache
  std::vector<int32_t> tokens;    // all that were drawn, an end token included
  double prompt_seconds = 0;      // from add() to the first token
  double generation_seconds = 0;  // from the first token to the last
  std::string stop_string;        // the one that was met
  std::string error;              // why the engine cancelled it, if it did
  int drafted_tokens = 0, accepted_tokens = 0;
};

// Rows of the model's width, such as an audio encoder's, which take the place of as many tokens of a prompt.
struct EmbeddedInput {
  int position = 0;
  std::shared_ptr<const std::vector<float>> rows;
};

struct Request {
  static constexpr int kMaxAlternatives = 128;

  std::vector<int32_t> prompt;
  int max_tokens = std::numeric_limits<int>::max();  // 0 only reads the prompt
  SamplingOptions sampling;
  std::vector<std::string> stop;  // the answer ends before any of these
  bool starts_text = false;       // the answer begins a text, as in a chat, and does not continue the prompt
  std::vector<int32_t> shown;     // control tokens whose spelling is part of the text
  bool reuses_cache = true;

  std::shared_ptr<Grammar> grammar;  // from Engine::grammars(). The answer ends where nothing more can follow
  std::optional<ReasoningLimit> reasoning_limit;

  // Callbacks are optional, and are called from Engine::step(). They may add and cancel requests.
  std::function<void(int32_t token)> on_token;
  std::function<void(std::string_view text)> on_text;  // whole characters, and never a part of a stop string
  std::function<void(const Completion& completion)> on_finish;

  // Follows on_token. It gets the token that was drawn, and then the likeliest `alternatives`, best first.
  std::function<void(std::span<const TokenLogprob> tokens)> on_logprobs;
  int alternatives = 0;

  // Gets the logits that follow each position from `logits_from` on, in order, before any penalty.
  std::function<void(int position, std::span<const float> logits)> on_logits;
  int logits_from = 0;
  bool wants_hidden = false;  // on_logits gets the last hidden state instead

  // Gets a head's or a draft model's logits for the token at `position + depth`, in a draft that starts at `position`.
  std::function<void(int position, int depth, std::span<const float> logits)> on_draft;

  std::vector<EmbeddedInput> embedded;                // in order
  int second_text = std::numeric_limits<int>::max();  // where a pair's second text starts, for an encoder
};

}  // namespace skerry
