// OpenAI's chat completions and completions.
#include <algorithm>

#include "server/protocols/common.h"
#include "text/tokenizer/utf8.h"

namespace skerry::server {
namespace {

Json finish_reason(const Answer& answer) {
  if (!answer.stop) return nullptr;
  return answer.was_cut_off() ? "length" : answer.stop == Stop::tool_calls ? "tool_calls" : "stop";
}

// The envelope that both routes share.
class ChoicesWriter : public Writer {
 public:
  ChoicesWriter(Fields& body, const Task& task, bool is_chat) : logprobs_(task.logprobs), is_chat_(is_chat) {
    Fields options = body.object("stream_options");
    streams_usage_ = options.boolean("include_usage").value_or(false);
    options.skip({"include_obfuscation"});
    options.only("continuous_usage_stats", {false});
    options.finish();
  }

  Json whole(const Reply& reply) final {
    Json choices = Json::array();
    for (const Answer& answer : reply.answers) choices.push(choice(answer, false));
    return with_usage(envelope(reply, std::move(choices), false), reply);
  }

  std::string add(const Reply& reply, const Answer& delta) final {
    if (delta.parts.empty() && delta.logprobs.empty() && !delta.stop) return "";
    Json chunk = envelope(reply, Json::array_of(choice(delta, true)), true);
    if (delta.stop && !streams_usage_) chunk.add("timings", timings_json(delta.usage));
    return event(chunk);
  }

  std::string end(const Reply& reply) final {
    return (streams_usage_ ? event(with_usage(envelope(reply, Json::array(), true), reply)) : "") + "data: [DONE]\n\n";
  }

 protected:
  virtual void fill(Json& choice, const Answer& answer, bool is_chunk) = 0;

  bool logprobs_;

 private:
  Json choice(const Answer& answer, bool is_chunk) {
    Json json = {{"index", answer.index}, {"logprobs", nullptr}, {"finish_reason", finish_reason(answer)}};
    fill(json, answer, is_chunk);
    return json;
  }

  Json envelope(const Reply& reply, Json choices, bool is_chunk) const {
    Json json = {{"id", (is_chat_ ? "chatcmpl-" : "cmpl-") + reply.id},
                 {"object", !is_chat_  ? "text_completion"
                            : is_chunk ? "chat.completion.chunk"
                                       : "chat.completion"},
                 {"created", reply.created},
                 {"model", reply.model}};
    return std::move(json.add("choices", std::move(choices)));
  }

  static Json with_usage(Json json, const Reply& reply) {
    const Usage usage = reply.usage();
    json.add("usage", {{"prompt_tokens", usage.prompt},
                       {"completion_tokens", usage.generated},
                       {"total_tokens", usage.prompt + usage.generated},
                       {"prompt_tokens_details", {{"cached_tokens", usage.cached}}},
                       {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning}}}});
    return std::move(json.add("timings", timings_json(usage)));
  }

  bool is_chat_, streams_usage_;
};

class ChatWriter : public ChoicesWriter {
 public:
  ChatWriter(Fields& body, const Task& task) : ChoicesWriter(body, task, true) {}

 private:
  void fill(Json& choice, const Answer& answer, bool is_chunk) override {
    const auto [calls_so_far, is_first] = calls_.try_emplace(answer.index);
    Json message = Json::object(), calls = Json::array();
    for (const AnswerPart& part : answer.parts) {
      if (part.kind != AnswerPart::call) continue;
      const ToolCall& call = part.tool_call;
      Json json = {{"id", call.id},
                   {"type", "function"},
                   {"function", {{"name", call.name}, {"arguments", call.arguments.dump()}}}};
      if (is_chunk) json.add("index", calls_so_far->second++);
      calls.push(std::move(json));
    }
    const std::string content = answer.text(), reasoning = answer.text(AnswerPart::reasoning);
    if (is_first) message.add("role", "assistant");
    if (is_first || !content.empty())
      message.add("content", content.empty() && calls.size() > 0 ? Json() : Json(content));
    if (!reasoning.empty()) message.add("reasoning_content", reasoning);
    if (calls.size() > 0) message.add("tool_calls", std::move(calls));
    choice.add(is_chunk ? "delta" : "message", std::move(message));
    if (logprobs_) choice.set("logprobs", {{"content", logprobs_json(answer.logprobs)}});
  }

  std::map<int, int> calls_;  // by answer
};

class CompletionWriter : public ChoicesWriter {
 public:
  CompletionWriter(Fields& body, const Task& task) : ChoicesWriter(body, task, false), choices_(task.choices) {
    if (!body.boolean("echo").value_or(false)) return;
    if (task.logprobs) body.refuse("echo", "a prompt's log-probabilities are not supported");
    for (const Json& prompt : task.prompts) {
      if (!prompt.is_string()) body.refuse("echo", "only a text can be echoed");
      echoes_.push_back(prompt.text());
    }
  }

 private:
  void fill(Json& choice, const Answer& answer, bool) override {
    const auto [offset, is_first] = offsets_.try_emplace(answer.index);
    choice.add("text", (is_first && !echoes_.empty() ? echoes_[answer.index / choices_] : "") + answer.text());
    if (!logprobs_) return;
    Json tokens = Json::array(), values = tokens, tops = tokens, offsets = tokens;
    for (const ScoredToken& token : answer.logprobs) {
      Json top = Json::object();
      for (const ScoredToken& other : token.alternatives) {
        if (const std::string key = to_valid_utf8(other.bytes); top.find(key) == nullptr) top.add(key, other.logprob);
      }
      tokens.push(token.bytes), values.push(token.logprob), tops.push(std::move(top)), offsets.push(offset->second);
      offset->second += std::ranges::count_if(token.bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
    }
    choice.set("logprobs",
               {{"tokens", tokens}, {"token_logprobs", values}, {"top_logprobs", tops}, {"text_offset", offsets}});
  }

  int choices_;
  std::vector<std::string> echoes_;
  std::map<int, int64_t> offsets_;  // by answer, in characters
};

HttpResponse chat(Call& call) {
  Task task = read_chat(call);
  const auto writer = std::make_shared<ChatWriter>(call.body, task);
  return generate(call, std::move(task), writer);
}

HttpResponse completions(Call& call) {
  Fields& body = call.body;
  Task task = call.task();
  task.prompts = read_prompts(body, "prompt");
  read_llama_options(body, task);
  read_format(body.object("response_format"), task);
  read_alternatives(body, "logprobs", task);
  task.logprobs |= !body.take("logprobs").is_null();
  body.only("best_of", {1, task.choices});
  body.only("suffix", {""});
  body.skip({"user"});
  const auto writer = std::make_shared<CompletionWriter>(body, task);
  return generate(call, std::move(task), writer);
}

const Routes routes(Protocol::openai, {{"POST", "/v1/chat/completions", Route::work, chat},
                                       {"POST", "/chat/completions", Route::work, chat},
                                       {"POST", "/v1/completions", Route::work, completions}});

}  // namespace

Task read_chat(Call& call) {
  Fields& body = call.body;
  Task task = call.task();
  Conversation& conversation = task.conversation;
  read_messages(body, task);
  conversation.tools = read_tools(body);
  conversation.add_generation_prompt = body.boolean("add_generation_prompt").value_or(true);
  read_llama_options(body, task);
  read_tool_choice(body, task);
  read_format(body.object("response_format"), task);
  read_effort(body, "reasoning_effort", task);
  const Json& variables = body.object("chat_template_kwargs").json();
  if (variables.size() > 256) body.refuse("chat_template_kwargs", "the limit is 256 variables");
  for (const std::string& name : variables.keys()) conversation.variables.set(name, variables[name]);
  if (const std::optional<int> budget = body.integer("thinking_budget_tokens", -1)) {
    task.reasoning_budget = *budget < 0 ? std::nullopt : budget;
  }
  task.logprobs |= body.boolean("logprobs").value_or(false);
  read_alternatives(body, "top_logprobs", task);
  body.only("store", {false});
  body.only("modalities", {Json::array_of("text")});
  body.only("verbosity", {"medium"});
  body.only("reasoning_format", {"auto", "deepseek"});
  body.skip({"user", "metadata", "safety_identifier", "service_tier", "prediction", "prompt_cache_key",
             "prompt_cache_options", "prompt_cache_retention"});
  return task;
}

}  // namespace skerry::server
