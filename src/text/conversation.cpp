#include "text/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "files/tokenizer_keys.h"

namespace skerry {
namespace {

ChatTemplate choose_template(const Metadata& metadata, const Tokenizer& tokenizer,
                             const std::optional<std::string>& source) {
  if (source) return ChatTemplate(*source, metadata, tokenizer);
  std::optional<ChatTemplate> own = ChatTemplate::of_model(metadata, tokenizer);
  require(own.has_value(), "the model has no chat template: give it one with --chat-template, or ask for a completion");
  return std::move(*own);
}

void add_paragraph(std::string& text, std::string_view more) {
  text.append(text.empty() || more.empty() ? "" : "\n\n").append(more);
}

Json tool_json(const Tool& tool) {
  return {{"type", "function"},
          {"function", {{"name", tool.name}, {"description", tool.description}, {"parameters", tool.parameters}}}};
}

// Mistral's templates take only nine letters or digits.
std::string id_for(const AnswerFormat& format, const std::string& id) {
  const bool is_mistral = format.syntax == CallSyntax::mistral_list || format.syntax == CallSyntax::mistral_args;
  return is_mistral ? fmt::format("{:09x}", std::hash<std::string>()(id) & 0xFFFFFFFFF) : id;
}

Json content_json(const Message& message) {
  if (message.sounds.empty()) return message.content;
  Json parts = Json::array();
  size_t done = 0;
  const auto add_text = [&](size_t end) {
    if (end > done) parts.push({{"type", "text"}, {"text", message.content.substr(done, end - done)}});
    done = end;
  };
  for (const size_t place : message.sounds) {
    add_text(place);
    parts.push({{"type", "audio"}});
  }
  add_text(message.content.size());
  return parts;
}

Json message_json(const AnswerFormat& format, const Message& message) {
  Json json = {{"role", message.role}, {"content", content_json(message)}};
  if (!message.name.empty()) json.add("name", message.name);
  if (message.role == "tool") json.add("tool_call_id", id_for(format, message.call_id));
  if (!message.reasoning.empty() && format.syntax != CallSyntax::harmony)
    json.add("reasoning_content", message.reasoning);
  if (!message.reasoning.empty() && format.syntax == CallSyntax::harmony && message.content.empty()) {
    json.add("thinking", message.reasoning);
  }
  if (message.calls.empty()) return json;
  Json calls = Json::array();
  for (const ToolCall& call : message.calls) {
    calls.push({{"id", id_for(format, call.id)},
                {"type", "function"},
                {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
  }
  return std::move(json.add("tool_calls", std::move(calls)));
}

// Gives each call a message of its own, followed by its result.
std::vector<Message> one_call_at_a_time(std::vector<Message> messages) {
  std::vector<Message> result;
  for (size_t i = 0; i < messages.size();) {
    Message& message = messages[i++];
    if (message.calls.size() < 2) {
      result.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, Message*> answers;
    for (; i < messages.size() && messages[i].role == "tool"; ++i) answers.emplace(messages[i].call_id, &messages[i]);
    for (ToolCall& call : std::exchange(message.calls, {})) {
      const auto answer = answers.lower_bound(call.id);
      result.push_back(std::exchange(message, {.role = "assistant"}));
      result.back().calls = {call};
      if (answer != answers.end() && answer->first == call.id)
        result.push_back(std::move(*answers.extract(answer).mapped()));
    }
    for (const auto& [id, unmatched] : answers) result.push_back(std::move(*unmatched));
  }
  return result;
}

}  // namespace

std::string template_source(const Metadata& metadata) {
  const std::string key = tokenizer_keys::kChatTemplate;
  return ChatTemplate::source_of(metadata) + metadata.find<std::string>(key + ".tool_use").value_or("");
}

Prompter::Prompter(const Metadata& metadata, const Tokenizer& tokenizer, const std::optional<std::string>& source)
    : template_(choose_template(metadata, tokenizer, source)),
      format_(AnswerFormat::of_template(source ? *source : template_source(metadata))) {
  const Message system{"system", "probe-system"}, user{"user", "probe-user"}, assistant{"assistant", "probe-answer"};
  takes_system_ = template_.is_go() || shows({{system, user}}, {"probe-system"});
  takes_late_system_ = template_.is_go() || shows({{user, assistant, system, user}}, {"probe-answer", "probe-system"});
  takes_repeated_roles_ = shows({{user, user, assistant, assistant, user}}, {});

  const Json parameters = {{"type", "object"}, {"properties", {{"x", {{"type", "string"}, {"description", "x"}}}}}};
  const std::vector<Tool> tools{{"f", "probe-tool", parameters}};
  const ToolCall first{"f", {{"x", "probe-first"}}, "a"}, second{"f", {{"x", "probe-second"}}, "b"};
  const Message result{.role = "tool", .content = "probe-result", .name = "f", .call_id = "a"};
  takes_tools_ = format_.native && shows({{user}, tools}, {"probe-tool"});
  takes_calls_ = takes_tools_ && shows({{user, {.role = "assistant", .calls = {first}}, result}, tools},
                                       {"probe-first", "probe-result"});
  takes_several_calls_ =
      shows({{user, {.role = "assistant", .calls = {first, second}}, result}, tools}, {"probe-second"});
}

bool Prompter::shows(const Conversation& probe, std::initializer_list<std::string_view> words) const {
  std::string text;
  try {
    for (const TextPiece& piece : render_as_given(probe)) text += piece.text;
  } catch (const Error&) {
    return false;
  }
  size_t at = 0;
  for (const std::string_view word : words) at = text.find(word, at);
  return at != std::string::npos;
}

std::vector<TextPiece> Prompter::render_as_given(const Conversation& conversation) const {
  Json messages = Json::array(), tools = Json::array();
  for (const Message& message : conversation.messages) messages.push(message_json(format_, message));
  for (const Tool& tool : conversation.tools) tools.push(tool_json(tool));
  return template_.render(messages.dump(), {tools.size() > 0 ? tools.dump() : "", conversation.variables.dump(),
                                            conversation.add_generation_prompt});
}

// For a template that has no place for tools, or for their use. The model is taught the commonest syntax.
void Prompter::spell_out_tools(Conversation& conversation) const {
  std::vector<Message>& messages = conversation.messages;
  if (!takes_tools_ && !conversation.tools.empty()) {
    std::string lesson = "You can use these tools:\n";
    for (const Tool& tool : std::exchange(conversation.tools, {})) lesson += tool_json(tool)["function"].dump() + "\n";
    lesson += "\nTo use one, write:\n<tool_call>\n{\"name\": NAME, \"arguments\": OBJECT}\n</tool_call>";
    messages.insert(std::ranges::find_if(messages, [](const Message& m) { return m.role != "system"; }),
                    {"system", lesson});
  }
  for (Message& message : messages) {
    for (const ToolCall& call : std::exchange(message.calls, {})) {
      add_paragraph(message.content, fmt::format("<tool_call>\n{{\"name\": {}, \"arguments\": {}}}\n</tool_call>",
                                                 Json(call.name).dump(), call.arguments.dump()));
    }
    if (message.role == "tool") message = {"user", "<tool_response>\n" + message.content + "\n</tool_response>"};
  }
}

// A message only ever joins the one before it, so that what was rendered for earlier turns stays the same.
void Prompter::place_system_messages(std::vector<Message>& messages) const {
  bool leading = true, last_was_moved = false;
  for (Message& message : std::exchange(messages, {})) {
    leading &= message.role == "system";
    const bool moved = message.role == "system" && !(leading ? takes_system_ : takes_late_system_);
    if (moved) message.role = "user";
    const bool repeats = !messages.empty() && messages.back().role == message.role && message.role != "tool" &&
                         messages.back().calls.empty();
    if (repeats && (leading || moved || last_was_moved || !takes_repeated_roles_)) {
      add_paragraph(messages.back().content, message.content);
      const size_t shift = messages.back().content.size() - message.content.size();
      for (const size_t place : message.sounds) messages.back().sounds.push_back(shift + place);
      messages.back().calls = std::move(message.calls);
    } else {
      messages.push_back(std::move(message));
    }
    last_was_moved = moved;
  }
}

ChatPrompt Prompter::render(Conversation conversation) const {
  std::vector<Message>& messages = conversation.messages;
  std::map<std::string, std::string> tool_names;
  for (Message& message : messages) {
    if (message.role == "developer") message.role = "system";
    // Many templates would drop such a message without a word.
    require(message.role == "system" || message.role == "user" || message.role == "assistant" || message.role == "tool",
            "a role should be system, developer, user, assistant or tool, but is '{:.100}'", message.role);
    for (const ToolCall& call : message.calls) tool_names[call.id] = call.name;
    if (message.role == "tool" && message.name.empty()) message.name = tool_names[message.call_id];
  }
  std::string begun;
  if (conversation.add_generation_prompt && messages.size() > 1 && messages.back().role == "assistant" &&
      messages.back().calls.empty()) {
    begun = std::move(messages.back().content);
    messages.pop_back();
  }
  require(!messages.empty(), "messages: expected at least one");
  if (!takes_calls_) spell_out_tools(conversation);
  if (!takes_several_calls_) messages = one_call_at_a_time(std::move(messages));
  place_system_messages(messages);

  ChatPrompt prompt{.pieces = render_as_given(conversation), .continues = !begun.empty()};
  if (!format_.reasoning_open.empty() && !prompt.pieces.empty() && prompt.pieces.back().trusted) {
    const std::string_view end = trimmed(prompt.pieces.back().text);
    if (end.ends_with(format_.reasoning_open)) prompt.reasoning = Reasoning::open;
    if (end.ends_with(format_.reasoning_close)) prompt.reasoning = Reasoning::closed;
  }
  if (!prompt.continues) return prompt;
  if (prompt.reasoning == Reasoning::open)
    prompt.pieces.push_back({fmt::format("\n{}\n\n", format_.reasoning_close), true});
  if (format_.syntax == CallSyntax::harmony) prompt.pieces.push_back({"<|channel|>final<|message|>", true});
  prompt.pieces.push_back({std::move(begun), false});
  prompt.reasoning = Reasoning::closed;
  return prompt;
}

}  // namespace skerry
