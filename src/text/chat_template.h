#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "files/metadata.h"
#include "text/jinja/template.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry {

namespace go {
class Template;
}

struct ChatMessage {
  std::string role;
  std::string content;
  int sounds = 0;  // parts of the type "audio", which come before the text
};

// What a template gets besides the messages. The JSON is text, so that keys keep their order; empty means absent.
struct ChatOptions {
  std::string_view tools_json;      // an array of tool definitions
  std::string_view variables_json;  // an object, such as {"enable_thinking": false}
  bool add_generation_prompt = true;
};

// Turns a conversation into a model's prompt, as transformers' apply_chat_template does, or as Ollama does for a model
// from its store. Thread-safe.
class ChatTemplate {
 public:
  // Nothing for a base model. A template with a syntax error is an Error.
  static std::optional<ChatTemplate> of_model(const Metadata& metadata, const Tokenizer& tokenizer);

  // Of the one that of_model takes where there are no tools, or an empty text.
  static std::string source_of(const Metadata& metadata);

  // Uses `source` in place of the model's templates.
  ChatTemplate(std::string_view source, const Metadata& metadata, const Tokenizer& tokenizer);

  // The messages are an array of objects, each with a role. Whatever came from the messages, the tools or the
  // variables is untrusted, except for roles that are well known. It is an Error if the input is malformed, or if the
  // template rejects it or passes a limit.
  std::vector<TextPiece> render(std::string_view messages_json, const ChatOptions& options = {}) const;
  std::vector<TextPiece> render(std::span<const ChatMessage> messages, const ChatOptions& options = {}) const;

  // The prompt's tokens. They begin with BOS once if the model asks for it, whether or not the template wrote it.
  std::vector<Token> encode(std::span<const TextPiece> pieces) const;

  // Whether it is one of Ollama's, which take roles in any order.
  bool is_go() const { return go_ != nullptr; }

 private:
  jinja::List with_presets(const jinja::List& messages) const;
  std::vector<TextPiece> render_value(const jinja::Value& messages, const ChatOptions& options) const;

  Tokenizer tokenizer_;
  jinja::Dict special_tokens_;
  std::optional<std::string> preset_system_;  // for a conversation that has no system message
  std::vector<ChatMessage> preset_turns_;
  jinja::Template default_;
  std::optional<jinja::Template> tool_use_;
  std::shared_ptr<const go::Template> go_;  // in place of those two
};

}  // namespace skerry
