#pragma once

#include "text/answer/format.h"
#include "text/chat_template.h"

namespace skerry {

struct Message {
  std::string role;  // system, developer, user, assistant, tool, or one that the template knows
  std::string content, reasoning;
  std::vector<ToolCall> calls;
  std::string name;            // of the speaker, or of the tool that answers
  std::string call_id;         // that a tool answers
  std::vector<size_t> sounds;  // where each lies in the content
};

struct Conversation {
  std::vector<Message> messages;  // if the last is the assistant's, the answer continues it
  std::vector<Tool> tools;
  Json variables = Json::object();  // for the template
  bool add_generation_prompt = true;
};

struct ChatPrompt {
  std::vector<TextPiece> pieces;
  Reasoning reasoning = Reasoning::possible;
  bool continues = false;  // a message that the assistant has begun
};

// Fits any conversation to what a model's template accepts, as docs/server.md describes. Thread-safe.
class Prompter {
 public:
  // `source` stands in for the model's template. It is an Error if there is neither.
  Prompter(const Metadata& metadata, const Tokenizer& tokenizer, const std::optional<std::string>& source);

  ChatPrompt render(Conversation conversation) const;
  std::vector<Token> encode(const ChatPrompt& prompt) const { return template_.encode(prompt.pieces); }

  const AnswerFormat& format() const { return format_; }

 private:
  std::vector<TextPiece> render_as_given(const Conversation& conversation) const;
  // Whether the template takes the conversation, and writes these words in this order.
  bool shows(const Conversation& probe, std::initializer_list<std::string_view> words) const;
  void spell_out_tools(Conversation& conversation) const;
  void place_system_messages(std::vector<Message>& messages) const;

  ChatTemplate template_;
  AnswerFormat format_;
  // What the template was found to take.
  bool takes_system_, takes_late_system_, takes_repeated_roles_, takes_tools_, takes_calls_, takes_several_calls_;
};

// Every template that a model has, or an empty text.
std::string template_source(const Metadata& metadata);

}  // namespace skerry
