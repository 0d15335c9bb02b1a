// Ollama's chat and generate.
#include "server/protocols/ollama.h"

#include <algorithm>

#include "base/parse_double.h"

namespace skerry::server {
namespace {

// Seconds, or a duration as Go writes it, such as 1h30m.
std::optional<double> read_duration(Fields& body, std::string_view key) {
  const Json& given = body.take(key);
  if (given.is_null()) return std::nullopt;
  if (!given.is_string()) return body.number(key);
  constexpr std::pair<std::string_view, double> kUnits[] = {{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1},
                                                            {"m", 60},    {"h", 3600},  {"", 1}};
  double seconds = 0;
  for (std::string_view rest = given.text(); !rest.empty();) {
    double amount = 0;
    const auto [end, error] = parse_double(rest.data(), rest.data() + rest.size(), amount);
    if (error != std::errc()) body.refuse(key, "expected seconds, or a duration such as 5m");
    if (amount < 0) return -1;
    rest.remove_prefix(end - rest.data());
    const auto* unit = std::ranges::find_if(kUnits, [&](const auto& each) { return rest.starts_with(each.first); });
    rest.remove_prefix(unit->first.size());
    seconds += amount * unit->second;
  }
  return seconds;
}

Task read_task(Call& call) {
  Fields& body = call.body;
  Task task = call.task();
  read_ollama_options(body, task);
  task.stream = body.boolean("stream").value_or(true);
  if (const Json& think = body.take("think"); think.is_boolean()) {
    set_thinking(task, think.is_true());
  } else {
    read_effort(body, "think", task);
  }
  if (const Json& format = body.take("format"); format.is_object()) {
    task.demands.schema = format;
  } else {
    body.only("format", {"", "json"});
    if (format.is("json")) task.demands.schema = {{"type", "object"}};
  }
  task.logprobs = body.boolean("logprobs").value_or(false);
  read_alternatives(body, "top_logprobs", task);
  for (const char* key : {"truncate", "shift"}) body.only(key, {false});
  return task;
}

class OllamaWriter : public Writer {
 public:
  enum Kind { chat, generate };

  OllamaWriter(Kind kind, std::string model) : kind_(kind), model_(std::move(model)) {}

  Json whole(const Reply& reply) override { return object(reply, reply.answers[0]); }

  std::string add(const Reply& reply, const Answer& delta) override {
    // Clients expect the last line to have nothing but the counts.
    if (delta.parts.empty() && delta.logprobs.empty()) return "";
    return object(reply, {.parts = delta.parts, .logprobs = delta.logprobs}).dump() + "\n";
  }

  std::string end(const Reply& reply) override {
    return object(reply, {.stop = reply.answers[0].stop, .usage = reply.usage()}).dump() + "\n";
  }

  std::string fail(const Reply&, const Json& error) override { return error.dump() + "\n"; }

  Json body(const Answer& answer) {
    Json json = {{"model", model_}, {"created_at", iso_time(std::chrono::system_clock::now())}};
    Json message = {{"role", "assistant"}}, calls = Json::array();
    Json& holder = kind_ == chat ? message : json;
    holder.add(kind_ == chat ? "content" : "response", answer.text());
    if (const std::string thinking = answer.text(AnswerPart::reasoning); !thinking.empty())
      holder.add("thinking", thinking);
    for (const AnswerPart& part : answer.parts) {
      if (part.kind != AnswerPart::call) continue;
      const ToolCall& call = part.tool_call;
      calls.push(
          {{"id", call.id}, {"function", {{"index", calls_++}, {"name", call.name}, {"arguments", call.arguments}}}});
    }
    if (calls.size() > 0) holder.add("tool_calls", std::move(calls));
    if (kind_ == chat) json.add("message", std::move(message));
    if (!answer.logprobs.empty()) json.add("logprobs", logprobs_json(answer.logprobs));
    return std::move(json.add("done", answer.stop.has_value()));
  }

 private:
  Json object(const Reply& reply, const Answer& answer) {
    Json json = body(answer);
    if (!answer.stop) return json;
    const Usage& usage = answer.usage;
    json.add("done_reason", answer.was_cut_off() ? "length" : "stop");
    json.add("total_duration", nanoseconds(reply.seconds)).add("load_duration", nanoseconds(reply.load_seconds));
    json.add("prompt_eval_count", usage.prompt).add("prompt_eval_cached_count", usage.cached);
    json.add("prompt_eval_duration", nanoseconds(usage.prompt_seconds));
    json.add("eval_count", usage.generated).add("eval_duration", nanoseconds(usage.generation_seconds));
    if (kind_ == chat) return json;
    Json context = reply.prompts[0];
    for (const Token token : reply.answers[0].tokens) context.push(token);
    return std::move(json.add("context", std::move(context)));
  }

  Kind kind_;
  std::string model_;
  int calls_ = 0;
};

// A request with nothing to answer loads the model, or closes it.
HttpResponse answer(Call& call, Task task, OllamaWriter::Kind kind) {
  const auto writer = std::make_shared<OllamaWriter>(kind, call.body.string("model").value_or(task.model));
  if (!task.prompts.empty() || !task.conversation.messages.empty()) return generate(call, std::move(task), writer);
  call.body.finish();
  const bool closes = task.keep_alive == 0;
  closes ? void(call.models.drive(task.model, std::nullopt, call.http.gone)) : void(call.acquire(task.keep_alive));
  return {.body = writer->body({.stop = Stop::end}).add("done_reason", closes ? "unload" : "load").dump() + "\n"};
}

HttpResponse chat(Call& call) {
  Task task = read_task(call);
  read_messages(call.body, task);
  task.conversation.tools = read_tools(call.body);
  return answer(call, std::move(task), OllamaWriter::chat);
}

HttpResponse generate_text(Call& call) {
  Fields& body = call.body;
  Task task = read_task(call);
  const std::string prompt = body.string("prompt").value_or(""), system = body.string("system").value_or("");
  const bool raw = body.boolean("raw").value_or(false);
  for (const char* key : {"suffix", "template"}) body.only(key, {""});
  if (body.array("images").size() > 0) body.refuse("images", "images are not supported");
  for (const Json& token : body.array("context").items()) task.context.push(token);
  if (raw && (!system.empty() || task.context.size() > 0)) body.refuse("raw", "takes no system or context");
  if (!prompt.empty()) {
    if (!system.empty()) task.conversation.messages.push_back({"system", system});
    task.conversation.messages.push_back({"user", prompt});
    // A model with no template continues the text.
    if (raw || (system.empty() && !call.acquire()->can_chat())) task.prompts.emplace_back(prompt);
  }
  return answer(call, std::move(task), OllamaWriter::generate);
}

const Routes routes(Protocol::ollama,
                    {{"POST", "/api/chat", Route::work, chat}, {"POST", "/api/generate", Route::work, generate_text}});

}  // namespace

void read_ollama_options(Fields& body, Task& task) {
  task.keep_alive = read_duration(body, "keep_alive");
  Fields options = body.object("options");
  read_sampling(options, task);
  read_max_tokens(options, {"num_predict"}, task);
  task.least_context = options.integer("num_ctx", 0).value_or(0);
  options.skip({"num_keep"});  // nothing is ever dropped from a context
  options.only("num_gpu", {-1});
  options.only("num_thread", {0});
  options.finish();
}

}  // namespace skerry::server
