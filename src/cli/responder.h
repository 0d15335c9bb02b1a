#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/audio_options.h"
#include "engine/engine.h"
#include "text/chat_template.h"

namespace skerry::cli {

struct Answer {
  std::string text;
  Completion completion;
};

// Streams a model's answers to standard output.
class Responder {
 public:
  struct Options {
    Request request;  // the settings of every answer
    bool raw = false;
    std::optional<std::string> system;
    std::optional<std::string> template_source;  // in place of the model's
    AudioChoice audio;
    std::string template_variables;  // JSON
  };

  Responder(Engine& engine, Options options);

  // Without a chat template the model only continues the last message.
  bool has_template() const { return template_.has_value(); }
  int context() const { return engine_.options().context; }

  // The prompt for a conversation, which has no system message of its own.
  std::vector<Token> prompt(std::span<const ChatMessage> turns) const;

  // Ends early once `interrupted` is set.
  Answer answer(std::vector<Token> prompt, const std::atomic<bool>& interrupted = false);

  // The counts of all answers so far, as JSON.
  std::string statistics() const;

 private:
  Engine& engine_;
  Options options_;
  std::optional<ChatTemplate> template_;
  Completion total_;
};

// Writes an answer's counts and speeds to standard error.
void show_speeds(const Completion& completion);

}  // namespace skerry::cli
