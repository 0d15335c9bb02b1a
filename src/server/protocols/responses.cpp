// OpenAI's responses. Nothing is stored, so a client sends the whole conversation each time.
#include <fmt/format.h>

#include <utility>

#include "server/protocols/common.h"

namespace skerry::server {
namespace {

// An assistant's reasoning, text and calls come as separate items, and make one message.
std::vector<Message> read_input(Fields& body) {
  std::vector<Message> messages;
  if (const std::optional<std::string> instructions = body.string("instructions"))
    messages.push_back({"system", *instructions});
  if (const Json& input = body.take("input"); input.is_string()) {
    messages.push_back({"user", input.text()});
    return messages;
  }
  const auto assistant = [&](bool for_call) -> Message& {
    const bool is_open =
        !messages.empty() && messages.back().role == "assistant" && (for_call || messages.back().content.empty());
    return is_open ? messages.back() : messages.emplace_back(Message{"assistant"});
  };
  for (Fields& item : body.objects("input")) {
    const std::string type = item.string("type").value_or("message");
    if (type == "message") {
      const std::string role = item.required_string("role");
      (role == "assistant" ? assistant(false) : messages.emplace_back(Message{role})).content =
          read_text(item, "content");
    } else if (type == "reasoning") {
      const std::string text = read_text(item, "content");
      assistant(false).reasoning += text.empty() ? read_text(item, "summary") : text;
    } else if (type == "function_call") {
      assistant(true).calls.push_back(
          {item.required_string("name"), read_arguments(item, "arguments"), item.required_string("call_id")});
    } else if (type == "function_call_output") {
      messages.push_back(
          {.role = "tool", .content = read_text(item, "output"), .call_id = item.required_string("call_id")});
    } else {
      item.unsupported("type");
    }
  }
  return messages;
}

class ResponseWriter : public Writer {
 public:
  ResponseWriter(const Json& body, const Task& task) : logprobs_(task.logprobs) {
    const auto or_else = [&](const char* key, const Json& usual) { return body[key].is_null() ? usual : body[key]; };
    settings_ = {{"tools", or_else("tools", Json::array())},
                 {"tool_choice", or_else("tool_choice", "auto")},
                 {"parallel_tool_calls", task.demands.parallel_calls},
                 {"store", false}};
    for (const char* key :
         {"instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p"}) {
      settings_.add(key, body[key]);
    }
  }

  Json whole(const Reply& reply) override {
    const Answer& answer = reply.answers[0];
    Json response = shell(reply, answer.was_cut_off() ? "incomplete" : "completed"), output = Json::array();
    for (size_t index = 0; index < answer.parts.size(); ++index) output.push(item(reply, index, true));
    if (answer.was_cut_off()) response.set("incomplete_details", {{"reason", "max_output_tokens"}});
    const Usage usage = reply.usage();
    response.set("usage", {{"input_tokens", usage.prompt},
                           {"input_tokens_details", {{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}}},
                           {"output_tokens", usage.generated},
                           {"output_tokens_details", {{"reasoning_tokens", usage.reasoning}}},
                           {"total_tokens", usage.prompt + usage.generated}});
    return std::move(response.set("output", std::move(output)));
  }

  std::string begin(const Reply& reply) override {
    for (const char* type : {"created", "in_progress"}) send(type, {{"response", shell(reply, "in_progress")}});
    return std::exchange(out_, {});
  }

  std::string add(const Reply& reply, const Answer& delta) override {
    const std::vector<AnswerPart>& parts = reply.answers[0].parts;
    for (const AnswerPart& part : delta.parts) {
      if (opened_ == 0 || part.kind == AnswerPart::call || part.kind != parts[opened_ - 1].kind) open_next(reply);
      Json data = {{"delta", part.kind == AnswerPart::call ? part.tool_call.arguments.dump() : part.text}};
      if (part.kind == AnswerPart::content) {
        const std::vector<ScoredToken>& all = reply.answers[0].logprobs;
        data.add("logprobs", logprobs_json({all.begin() + std::exchange(scored_, std::ssize(all)), all.end()}));
      }
      send_about(reply, stem(part) + ".delta", std::move(data));
    }
    return std::exchange(out_, {});
  }

  std::string end(const Reply& reply) override {
    close(reply);
    const Json response = whole(reply);
    send(response["status"].text(), {{"response", response}});
    return std::exchange(out_, {});
  }

  std::string fail(const Reply& reply, const Json& error) override {
    send("failed",
         {{"response",
           shell(reply, "failed").set("error", {{"code", "server_error"}, {"message", error["error"]["message"]}})}});
    return std::exchange(out_, {});
  }

 private:
  static std::string stem(const AnswerPart& part) {
    return part.kind == AnswerPart::call      ? "function_call_arguments"
           : part.kind == AnswerPart::content ? "output_text"
                                              : "reasoning_text";
  }

  static std::string item_id(const Reply& reply, size_t index) {
    constexpr const char* kPrefixes[] = {"rs", "msg", "fc"};
    return fmt::format("{}_{}{}", kPrefixes[reply.answers[0].parts[index].kind], reply.id, index);
  }

  Json shell(const Reply& reply, const char* status) const {
    Json response = {{"id", "resp_" + reply.id},      {"object", "response"},    {"created_at", reply.created},
                     {"model", reply.model},          {"status", status},        {"error", nullptr},
                     {"incomplete_details", nullptr}, {"output", Json::array()}, {"usage", nullptr}};
    for (const std::string& key : settings_.keys()) response.add(key, settings_[key]);
    return response;
  }

  Json text_part(const Reply& reply, size_t index, bool done) const {
    const Answer& answer = reply.answers[0];
    const AnswerPart& part = answer.parts[index];
    Json json = {{"type", stem(part)}, {"text", done ? part.text : ""}};
    if (part.kind == AnswerPart::reasoning) return json;
    return json.add("annotations", Json::array())
        .add("logprobs", done && logprobs_ ? logprobs_json(answer.logprobs) : Json::array());
  }

  Json item(const Reply& reply, size_t index, bool done) const {
    const Answer& answer = reply.answers[0];
    const AnswerPart& part = answer.parts[index];
    const bool is_cut = answer.was_cut_off() && index + 1 == answer.parts.size() && part.kind != AnswerPart::call;
    Json json = {{"id", item_id(reply, index)},
                 {"status", !done    ? "in_progress"
                            : is_cut ? "incomplete"
                                     : "completed"}};
    if (part.kind == AnswerPart::call) {
      const ToolCall& call = part.tool_call;
      return json.add("type", "function_call")
          .add("call_id", call.id)
          .add("name", call.name)
          .add("arguments", done ? call.arguments.dump() : "");
    }
    json.add("content", done ? Json::array_of(text_part(reply, index, true)) : Json::array());
    if (part.kind == AnswerPart::reasoning) return json.add("type", "reasoning").add("summary", Json::array());
    return json.add("type", "message").add("role", "assistant");
  }

  void send(const std::string& type, Json data) {
    out_ += named_event(data.add("type", "response." + type).add("sequence_number", sent_++));
  }

  // Of the item that is open.
  void send_about(const Reply& reply, const std::string& type, Json data) {
    if (reply.answers[0].parts[opened_ - 1].kind != AnswerPart::call) data.add("content_index", 0);
    send(type, std::move(data.add("item_id", item_id(reply, opened_ - 1)).add("output_index", opened_ - 1)));
  }

  void open_next(const Reply& reply) {
    close(reply);
    const size_t index = opened_++;
    send("output_item.added", {{"output_index", index}, {"item", item(reply, index, false)}});
    if (reply.answers[0].parts[index].kind == AnswerPart::call) return;
    send_about(reply, "content_part.added", {{"part", text_part(reply, index, false)}});
  }

  void close(const Reply& reply) {
    if (opened_ == 0) return;
    const size_t index = opened_ - 1;
    const AnswerPart& part = reply.answers[0].parts[index];
    if (part.kind == AnswerPart::call) {
      send_about(reply, stem(part) + ".done",
                 {{"name", part.tool_call.name}, {"arguments", part.tool_call.arguments.dump()}});
    } else {
      const Json finished = text_part(reply, index, true);
      Json data = {{"text", part.text}};
      if (part.kind == AnswerPart::content) data.add("logprobs", finished["logprobs"]);
      send_about(reply, stem(part) + ".done", std::move(data));
      send_about(reply, "content_part.done", {{"part", finished}});
    }
    send("output_item.done", {{"output_index", index}, {"item", item(reply, index, true)}});
  }

  bool logprobs_;
  Json settings_;
  std::string out_;
  size_t opened_ = 0;  // items
  int64_t sent_ = 0, scored_ = 0;
};

HttpResponse responses(Call& call) {
  Fields& body = call.body;
  Task task = call.task();
  task.conversation.messages = read_input(body);
  task.conversation.tools = read_tools(body);
  task.stream = body.boolean("stream").value_or(false);
  read_sampling(body, task);
  read_max_tokens(body, {"max_output_tokens"}, task);
  read_tool_choice(body, task);
  read_alternatives(body, "top_logprobs", task);

  Fields text = body.object("text"), reasoning = body.object("reasoning");
  read_format(text.object("format"), task);
  text.only("verbosity", {"medium"});
  text.finish();
  read_effort(reasoning, "effort", task);
  // Reasoning comes whole and in the clear, which leaves nothing to summarise or to encrypt.
  reasoning.skip({"summary", "generate_summary"});
  reasoning.finish();
  for (const std::string& extra : body.strings("include")) {
    task.logprobs |= extra == "message.output_text.logprobs";
    if (extra != "message.output_text.logprobs" && extra != "reasoning.encrypted_content") body.unsupported("include");
  }
  for (const char* key : {"store", "background"}) body.only(key, {false});
  body.only("truncation", {"disabled"});
  body.skip({"user", "metadata", "client_metadata", "safety_identifier", "service_tier", "stream_options",
             "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"});
  const auto writer = std::make_shared<ResponseWriter>(body.json(), task);
  return generate(call, std::move(task), writer);
}

const Routes routes(Protocol::openai, {{"POST", "/v1/responses", Route::work, responses}});

}  // namespace
}  // namespace skerry::server
