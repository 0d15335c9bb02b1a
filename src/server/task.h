// The one request that every protocol is translated into, and its answer.
#pragma once

#include "engine/request.h"
#include "text/answer/demands.h"
#include "text/answer/parser.h"
#include "text/conversation.h"

namespace skerry::server {

struct Task {
  static constexpr int kMaxAnswers = 256;

  std::string model;
  Conversation conversation;
  // In place of a conversation. Each is a text, in which control tokens are read, or an array of texts and tokens.
  std::vector<Json> prompts;
  std::vector<std::string> sounds;  // the contents of the conversation's audio files, in order
  Json context = Json::array();     // the tokens of earlier turns, which go before the conversation
  Request request;                  // the options of every answer
  AnswerDemands demands;
  int choices = 1;  // for each prompt
  bool logprobs = false, stream = false;
  std::optional<int> reasoning_budget;
  std::vector<std::string> shown;  // control tokens
  std::optional<double> keep_alive;
  int least_context = 0;
};

enum class Stop { end, stop_string, max_tokens, context_full, tool_calls };

struct Usage {
  int prompt = 0, cached = 0, generated = 0, reasoning = 0;  // tokens
  double prompt_seconds = 0, generation_seconds = 0;
  int drafted = 0, accepted = 0;  // tokens
};

struct ScoredToken {
  Token token = 0;
  std::string bytes;
  float logprob = 0;
  std::vector<ScoredToken> alternatives;
};

// An answer, or what a moment has added to one.
struct Answer {
  int index = 0;
  std::vector<AnswerPart> parts;
  std::vector<Token> tokens;
  std::vector<ScoredToken> logprobs;

  // These come with the end.
  std::optional<Stop> stop;
  std::string stop_string;
  Usage usage;

  std::string text(AnswerPart::Kind kind = AnswerPart::content) const;
  bool was_cut_off() const { return stop == Stop::max_tokens || stop == Stop::context_full; }
};

struct Reply {
  std::string model, id;
  int64_t created = 0;  // Unix time
  int prompt_tokens = 0;
  double load_seconds = 0, seconds = 0;
  std::vector<std::vector<Token>> prompts;
  std::vector<Answer> answers;  // so far

  // A prompt counts once, however many answers it has.
  Usage usage() const;
};

// Letters and digits.
std::string random_id(int length = 24);

}  // namespace skerry::server
