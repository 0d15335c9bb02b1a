#include "server/protocols/common.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ctime>

namespace skerry::server {
namespace {

constexpr size_t kMaxStops = 256, kMaxStopBytes = 4096;

template <class T, class Given>
void assign(T& option, const std::optional<Given>& given) {
  if (given) option = Given(*given);
}

// An object of tokens, or an array of pairs. A bias of false bans the token.
void read_logit_bias(Fields& fields, SamplingOptions& sampling) {
  const Json& biases = fields.take("logit_bias");
  if (!biases.is_null() && !biases.is_object()) fields.array("logit_bias");
  for (size_t i = 0; i < biases.size(); ++i) {
    const Json& item = biases.items()[i];
    const bool is_pair = biases.is_array() && item.is_array() && item.size() == 2;
    const std::string name = is_pair ? item.items()[0].dump() : biases.is_object() ? biases.keys()[i] : "";
    const Json& bias = is_pair ? item.items()[1] : item;
    int32_t token = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), token);
    if (error != std::errc() || end != name.data() + name.size() || !(bias.is_number() || bias.is_false())) {
      fields.refuse("logit_bias", "expected tokens' ids, each with a number or false");
    }
    sampling.logit_bias[token] =
        bias.is_false() ? -INFINITY : static_cast<float>(std::clamp(bias.number(), -1e30, 1e29));
  }
}

std::string read_base64(Fields fields, std::string_view key) {
  const std::string text = fields.required_string(key);
  std::string bytes(text.size(), '\0');
  auto* out = reinterpret_cast<uint8_t*>(bytes.data());
  const std::unique_ptr<EVP_ENCODE_CTX, decltype(&EVP_ENCODE_CTX_free)> decoder(EVP_ENCODE_CTX_new(),
                                                                                EVP_ENCODE_CTX_free);
  EVP_DecodeInit(decoder.get());
  int size = 0, more = 0;
  if (EVP_DecodeUpdate(decoder.get(), out, &size, reinterpret_cast<const uint8_t*>(text.data()),
                       static_cast<int>(text.size())) < 0 ||
      EVP_DecodeFinal(decoder.get(), out + size, &more) < 0) {
    fields.refuse(key, "expected base64");
  }
  bytes.resize(size + more);
  return bytes;
}

}  // namespace

void read_sampling(Fields& fields, Task& task) {
  SamplingOptions& sampling = task.request.sampling;
  assign(sampling.temperature, fields.number("temperature"));
  assign(sampling.top_k, fields.integer("top_k", -1));
  assign(sampling.top_p, fields.number("top_p"));
  assign(sampling.min_p, fields.number("min_p"));
  assign(sampling.repeat_penalty, fields.number("repetition_penalty"));
  assign(sampling.repeat_penalty, fields.number("repeat_penalty"));
  assign(sampling.repeat_last_n, fields.integer("repeat_last_n", -1));
  assign(sampling.presence_penalty, fields.number("presence_penalty"));
  assign(sampling.frequency_penalty, fields.number("frequency_penalty"));
  assign(sampling.ignore_eos, fields.boolean("ignore_eos"));
  if (const Json& seed = fields.take("seed"); !seed.is_null()) {
    if (!seed.integer()) fields.refuse("seed", "expected a whole number of 64 bits");
    sampling.seed = seed.integer() == UINT32_MAX ? -1 : seed.integer();  // llama.cpp's way to say random
  }
  read_logit_bias(fields, sampling);
  read_stop(fields, "stop", task);

  // Other samplers may be named if they are off, and then their settings mean nothing.
  for (const char* key : {"typical_p", "tfs_z"}) fields.only(key, {1});
  for (const char* key : {"mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range"}) fields.only(key, {0});
  fields.skip({"mirostat_tau", "mirostat_eta", "dry_base", "dry_allowed_length", "dry_penalty_last_n",
               "dry_sequence_breakers", "xtc_threshold", "dynatemp_exponent"});
}

void read_llama_options(Fields& fields, Task& task) {
  read_sampling(fields, task);
  read_max_tokens(fields, {"n_predict", "max_tokens", "max_completion_tokens"}, task);
  task.stream = fields.boolean("stream").value_or(false);
  for (const char* key : {"n_cmpl", "n"}) assign(task.choices, fields.integer(key, 1, Task::kMaxAnswers));
  assign(task.request.reuses_cache, fields.boolean("cache_prompt"));
  task.demands.gbnf = fields.string("grammar").value_or("");
  task.demands.schema = fields.take("json_schema");
  task.shown = fields.strings("preserved_tokens");
  read_alternatives(fields, "n_probs", task);
  for (const char* key : {"min_keep", "n_indent", "n_cache_reuse"}) fields.only(key, {0});
  for (const char* key : {"top_n_sigma", "t_max_predict_ms"}) fields.only(key, {0, -1});
  for (const char* key : {"post_sampling_probs", "timings_per_token", "return_progress", "grammar_lazy"}) {
    fields.only(key, {false});
  }
  fields.only("lora", {Json::array()});
  // All requests share one cache, and nothing is ever dropped from a context.
  fields.skip({"id_slot", "n_keep"});
}

void read_max_tokens(Fields& fields, Fields::Keys keys, Task& task) {
  for (const std::string_view key : keys) {
    if (const std::optional<int> most = fields.integer(key, -2))
      task.request.max_tokens = *most < 0 ? Fields::kMaxInt : *most;
  }
}

void read_stop(Fields& fields, std::string_view key, Task& task) {
  for (std::string& stop : fields.strings(key)) {
    if (task.request.stop.size() == kMaxStops || stop.size() > kMaxStopBytes) {
      fields.refuse(key, fmt::format("the limit is {} strings of {} bytes", kMaxStops, kMaxStopBytes));
    }
    task.request.stop.push_back(std::move(stop));
  }
}

void read_alternatives(Fields& fields, std::string_view key, Task& task) {
  assign(task.request.alternatives, fields.integer(key, 0, Request::kMaxAlternatives));
  task.logprobs |= task.request.alternatives > 0;
}

std::vector<Json> read_prompts(Fields& fields, std::string_view key) {
  const Json& given = fields.take(key);
  if (!given.is_string() && (!given.is_array() || given.size() == 0))
    fields.refuse(key, "expected a text, or an array that is not empty");
  if (given.is_string() || std::ranges::any_of(given.items(), &Json::is_number)) return std::vector<Json>(1, given);
  return {given.items().begin(), given.items().end()};
}

void set_thinking(Task& task, bool thinks) { task.conversation.variables.set("enable_thinking", thinks); }

void read_effort(Fields& fields, std::string_view key, Task& task) {
  fields.only(key, {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  const std::optional<std::string> effort = fields.string(key);
  if (!effort) return;
  set_thinking(task, effort != "none");
  const bool is_low = effort == "none" || effort == "minimal" || effort == "low";
  task.conversation.variables.set("reasoning_effort", is_low ? "low" : effort == "medium" ? "medium" : "high");
}

std::string read_text(Fields& fields, std::string_view key, const PartReader& other) {
  if (const Json& plain = fields.take(key); plain.is_string()) return plain.text();
  std::string text, previous;
  for (Fields& part : fields.objects(key)) {
    const std::string type = part.required_string("type");
    if (type == "text" || type.ends_with("_text")) {
      text.append(text.empty() || previous == "input_audio" ? "" : "\n").append(part.required_string("text"));
    } else if (!other || !other(part, type, text.size())) {
      part.unsupported("type");
    }
    previous = type;
  }
  return text;
}

Tool read_tool(Fields& fields, std::string_view schema_key) {
  Tool tool{fields.required_string("name"), fields.string("description").value_or(""), fields.object(schema_key).json(),
            fields.boolean("strict").value_or(false)};
  if (tool.name.empty()) fields.refuse("name", "is empty");
  if (tool.parameters.is_null())
    tool.parameters = {{"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}};
  return tool;
}

Json read_arguments(Fields& fields, std::string_view key) {
  const Json& given = fields.take(key);
  if (given.is_null() || given.is("")) return Json::object();
  Json arguments = given.is_string() ? Json::try_parse(given.text()).value_or(Json()) : given;
  if (!arguments.is_object()) fields.refuse(key, "expected a JSON object");
  return arguments;
}

// Clients send back all that they were given, so a message may have members that mean nothing here.
void read_messages(Fields& fields, Task& task) {
  for (Fields& given : fields.objects("messages")) {
    Message& message = task.conversation.messages.emplace_back(Message{given.required_string("role")});
    message.content = read_text(given, "content", [&](Fields& part, const std::string& type, size_t place) {
      if (type != "input_audio") return false;
      message.sounds.push_back(place);
      task.sounds.push_back(read_base64(part.object("input_audio"), "data"));  // the file itself says its format
      return true;
    });
    for (const char* key : {"reasoning", "thinking", "reasoning_content"}) assign(message.reasoning, given.string(key));
    for (const char* key : {"tool_name", "name"}) assign(message.name, given.string(key));
    assign(message.call_id, given.string("tool_call_id"));
    if (given.array("images").size() > 0) given.refuse("images", "images are not supported");
    given.only("function_call", {});
    for (Fields& call : given.objects("tool_calls")) {
      Fields function = call.object("function");
      message.calls.push_back(
          {function.required_string("name"), read_arguments(function, "arguments"), call.string("id").value_or("")});
    }
  }
}

std::vector<Tool> read_tools(Fields& fields) {
  std::vector<Tool> tools;
  for (Fields& given : fields.objects("tools")) {
    given.only("type", {"function"});
    Fields function = given.take("function").is_null() ? given : given.object("function");
    tools.push_back(read_tool(function));
  }
  return tools;
}

void read_tool_choice(Fields& fields, Task& task) {
  using Calls = AnswerDemands::Calls;
  assign(task.demands.parallel_calls, fields.boolean("parallel_tool_calls"));
  const Json& choice = fields.take("tool_choice");
  if (!choice.is_object()) {
    fields.only("tool_choice", {"auto", "none", "required"});
    task.demands.calls = choice.is("none") ? Calls::none : choice.is("required") ? Calls::required : Calls::allowed;
    return;
  }
  Fields named = fields.object("tool_choice");
  named.only("type", {"function"});
  task.demands.only_tool = (choice["function"].is_null() ? named : named.object("function")).required_string("name");
  task.demands.calls = Calls::required;
}

void read_format(Fields format, Task& task) {
  format.only("type", {"text", "json_object", "json_schema"});
  const std::string type = format.string("type").value_or("text");
  if (type == "text") return;
  Fields holder = format.take("json_schema").is_null() ? format : format.object("json_schema");
  task.demands.schema = holder.take("schema");
  if (!task.demands.schema.is_null()) return;
  if (type == "json_schema") holder.refuse("schema", "is required");
  task.demands.schema = {{"type", "object"}};
}

Json bytes_json(std::string_view bytes) { return std::vector<uint8_t>(bytes.begin(), bytes.end()); }

Json logprobs_json(const std::vector<ScoredToken>& tokens, bool with_ids) {
  const auto one = [&](const ScoredToken& token) {
    Json json = {{"token", token.bytes}, {"logprob", token.logprob}, {"bytes", bytes_json(token.bytes)}};
    if (with_ids) json.add("id", token.token);
    return json;
  };
  Json all = Json::array();
  for (const ScoredToken& token : tokens) {
    Json alternatives = Json::array();
    for (const ScoredToken& other : token.alternatives) alternatives.push(one(other));
    all.push(std::move(one(token).add("top_logprobs", std::move(alternatives))));
  }
  return all;
}

Json timings_json(const Usage& usage) {
  const int computed = usage.prompt - usage.cached;
  // The first token of the answer comes with the prompt.
  Json timings{{"cache_n", usage.cached},
               {"prompt_n", computed},
               {"prompt_ms", usage.prompt_seconds * 1e3},
               {"prompt_per_second", rate(computed, usage.prompt_seconds)},
               {"predicted_n", usage.generated},
               {"predicted_ms", usage.generation_seconds * 1e3},
               {"predicted_per_second", rate(usage.generated - 1, usage.generation_seconds)}};
  if (usage.drafted > 0) timings.add("draft_n", usage.drafted).add("draft_n_accepted", usage.accepted);
  return timings;
}

std::string iso_time(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts{};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%FT%TZ", gmtime_r(&seconds, &parts))};
}

}  // namespace skerry::server
