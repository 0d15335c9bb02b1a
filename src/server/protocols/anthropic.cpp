// Anthropic's messages.
#include "server/protocols/common.h"

namespace skerry::server {
namespace {

// A user's message holds the results of tools, each of which is a message of its own to a template.
void add_message(Fields& given, std::vector<Message>& messages) {
  Message message{given.required_string("role")};
  const size_t before = messages.size();
  message.content = read_text(given, "content", [&](Fields& block, const std::string& type, size_t) {
    if (type == "thinking") {
      message.reasoning += block.required_string("thinking");
    } else if (type == "tool_use") {
      message.calls.push_back(
          {block.required_string("name"), read_arguments(block, "input"), block.required_string("id")});
    } else if (type == "tool_result") {
      messages.push_back({.role = "tool",
                          .content = (block.boolean("is_error") == true ? "Error: " : "") + read_text(block, "content"),
                          .call_id = block.required_string("tool_use_id")});
    } else {
      return type == "redacted_thinking";  // another model's, which only that model can read
    }
    return true;
  });
  if (messages.size() == before || !message.content.empty()) messages.push_back(std::move(message));
}

void read_choice(Fields choice, AnswerDemands& demands) {
  using Calls = AnswerDemands::Calls;
  choice.only("type", {"auto", "any", "tool", "none"});
  const std::string type = choice.string("type").value_or("auto");
  demands.calls = type == "auto" ? Calls::allowed : type == "none" ? Calls::none : Calls::required;
  if (type == "tool") demands.only_tool = choice.required_string("name");
  demands.parallel_calls = choice.boolean("disable_parallel_tool_use") != true;
  choice.finish();
}

// All that decides the prompt.
Task read_conversation(Call& call) {
  Fields& body = call.body;
  Task task = call.task();
  Conversation& conversation = task.conversation;
  if (std::string system = read_text(body, "system"); !system.empty())
    conversation.messages.push_back({"system", std::move(system)});
  for (Fields& message : body.objects("messages")) add_message(message, conversation.messages);
  for (Fields& tool : body.objects("tools")) {
    tool.only("type", {"custom"});
    conversation.tools.push_back(read_tool(tool, "input_schema"));
  }
  read_choice(body.object("tool_choice"), task.demands);

  Fields output = body.object("output_config"), thinking = body.object("thinking");
  read_format(body.object("output_format"), task);
  read_format(output.object("format"), task);
  read_effort(output, "effort", task);
  output.finish();
  thinking.only("type", {"enabled", "adaptive", "disabled"});
  set_thinking(task, thinking.string("type").value_or("disabled") != "disabled");
  if (const std::optional<int> budget = thinking.integer("budget_tokens", 0)) task.reasoning_budget = budget;
  thinking.only("display", {"summarized"});
  thinking.finish();

  for (Fields& edit : body.object("context_management").objects("edits")) {
    if (!edit.required_string("type").starts_with("clear_thinking") || !edit.take("keep").is("all"))
      edit.unsupported("type");
  }
  body.skip({"cache_control", "metadata", "service_tier", "speed", "inference_geo"});
  return task;
}

class MessageWriter : public Writer {
 public:
  Json whole(const Reply& reply) override {
    const Answer& answer = reply.answers[0];
    Json content = Json::array();
    for (const AnswerPart& part : answer.parts) content.push(block(part));
    return {{"id", "msg_" + reply.id},
            {"type", "message"},
            {"role", "assistant"},
            {"model", reply.model},
            {"content", content},
            {"stop_reason", stop_reason(answer)},
            {"stop_sequence", answer.stop == Stop::stop_string ? Json(answer.stop_string) : Json()},
            {"usage", usage(reply)}};
  }

  std::string begin(const Reply& reply) override {
    return named_event({{"type", "message_start"}, {"message", whole(reply)}});
  }

  std::string add(const Reply&, const Answer& delta) override {
    std::string out;
    for (const AnswerPart& part : delta.parts) {
      if (part.kind != open_ || part.kind == AnswerPart::call) {
        out += close();
        open_ = part.kind;
        ++index_;
        const AnswerPart empty{part.kind, "", {part.tool_call.name, Json::object(), part.tool_call.id}};
        out += named_event({{"type", "content_block_start"}, {"index", index_}, {"content_block", block(empty)}});
      }
      out += part.kind == AnswerPart::call ? change("input_json_delta", "partial_json", part.tool_call.arguments.dump())
             : part.kind == AnswerPart::content ? change("text_delta", "text", part.text)
                                                : change("thinking_delta", "thinking", part.text);
    }
    return out;
  }

  std::string end(const Reply& reply) override {
    const Json message = whole(reply);
    return close() +
           named_event(
               {{"type", "message_delta"},
                {"delta", {{"stop_reason", message["stop_reason"]}, {"stop_sequence", message["stop_sequence"]}}},
                {"usage", message["usage"]}}) +
           named_event({{"type", "message_stop"}});
  }

  std::string fail(const Reply&, const Json& error) override { return named_event(error); }

 private:
  static Json block(const AnswerPart& part) {
    if (part.kind == AnswerPart::content) return {{"type", "text"}, {"text", part.text}};
    if (part.kind == AnswerPart::reasoning) return {{"type", "thinking"}, {"thinking", part.text}, {"signature", ""}};
    const ToolCall& call = part.tool_call;
    return {{"type", "tool_use"}, {"id", call.id}, {"name", call.name}, {"input", call.arguments}};
  }

  static Json stop_reason(const Answer& answer) {
    constexpr const char* kNames[] = {"end_turn", "stop_sequence", "max_tokens", "model_context_window_exceeded",
                                      "tool_use"};
    return answer.stop ? Json(kNames[static_cast<int>(*answer.stop)]) : Json();
  }

  static Json usage(const Reply& reply) {
    const Usage usage = reply.usage();
    return {{"input_tokens", usage.prompt - usage.cached},
            {"cache_read_input_tokens", usage.cached},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", usage.generated}};
  }

  std::string change(const char* type, const char* key, const std::string& text) const {
    return named_event({{"type", "content_block_delta"}, {"index", index_}, {"delta", {{"type", type}, {key, text}}}});
  }

  std::string close() const { return open_ ? named_event({{"type", "content_block_stop"}, {"index", index_}}) : ""; }

  std::optional<AnswerPart::Kind> open_;
  int index_ = -1;
};

HttpResponse messages(Call& call) {
  Task task = read_conversation(call);
  task.stream = call.body.boolean("stream").value_or(false);
  read_sampling(call.body, task);
  read_stop(call.body, "stop_sequences", task);
  read_max_tokens(call.body, {"max_tokens"}, task);
  return generate(call, std::move(task), std::make_shared<MessageWriter>());
}

HttpResponse count_tokens(Call& call) {
  Task task = read_conversation(call);
  call.body.skip({"max_tokens"});
  call.body.finish();
  const Models::Lease runner = call.acquire();
  return json_response({{"input_tokens", runner->encode(runner->render(std::move(task.conversation))).size()}});
}

const Routes routes(Protocol::anthropic, {{"POST", "/v1/messages", Route::work, messages},
                                          {"POST", "/v1/messages/count_tokens", Route::work, count_tokens}});

}  // namespace
}  // namespace skerry::server
