#include "text/go/template.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "files/preset_keys.h"
#include "files/tokenizer_keys.h"
#include "text/answer/format.h"
#include "text/go/ollama_data.h"
#include "text/jinja/template.h"

namespace skerry::go {
namespace {

using jinja::Text;

void add_fields(const Expression& expression, std::set<std::string>& fields) {
  if (expression.type == Expression::Type::pipeline && !expression.fields.empty()) return;  // Ollama looks no further
  for (std::string name : expression.fields) {
    std::ranges::transform(name, name.begin(), [](uint8_t c) { return std::tolower(c); });
    fields.insert(std::move(name));
  }
  for (const Expression& operand : expression.operands) add_fields(operand, fields);
}

void add_fields(const Body& body, std::set<std::string>& fields) {
  for (const Statement& statement : body) {
    add_fields(statement.value, fields);
    add_fields(statement.body, fields);
    add_fields(statement.otherwise, fields);
  }
}

bool reads(const Expression& expression, std::string_view field) {
  if (expression.type == Expression::Type::dot) return !expression.fields.empty() && expression.fields[0] == field;
  return std::ranges::any_of(expression.operands, [&](const Expression& operand) { return reads(operand, field); });
}

// Ollama holds that a model thinks if text surrounds a message's .Thinking.
struct ThoughtTags {
  void find_in(const Body& body, bool among_messages) {
    const auto note = [](const Statement& edge, bool& found) {
      if (edge.type == Statement::Type::text) found = !trimmed(edge.value.literal.scalar.view()).empty();
    };
    for (const Statement& statement : body) {
      const bool within =
          statement.type == Statement::Type::range ? reads(statement.value, "Messages") : among_messages;
      if (within && reads(statement.value, "Thinking")) {
        note(body.front(), opens);
        note(body.back(), closes);
      }
      find_in(statement.body, within);
      find_in(statement.otherwise, within);
    }
  }

  bool opens = false, closes = false;
};

// Drops all that follows the first action with .Response, and says whether there is one.
bool cut_after_response(Body& body) {
  for (auto statement = body.begin(); statement != body.end(); ++statement) {
    if (statement->type == Statement::Type::action ? reads(statement->value, "Response")
                                                   : cut_after_response(statement->body)) {
      statement->otherwise.clear();
    } else if (!cut_after_response(statement->otherwise)) {
      continue;
    }
    body.erase(statement + 1, body.end());
    return true;
  }
  return false;
}

bool has_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

Text system_of(const jinja::List& messages) {
  Text joined;
  const char* separator = "";
  for (int64_t i = 0; i < messages.size(); ++i) {
    if (messages[i].dict().find("role")->view() != "system") continue;
    joined.append(std::exchange(separator, "\n\n"));
    joined.append(turns_of({jinja::List::Flavor::list, {messages[i]}}, false)[0].content);
  }
  return joined;
}

}  // namespace

std::shared_ptr<const Template> Template::of_model(const Metadata& metadata) {
  if (!metadata.contains(preset_keys::kGoTemplate)) return nullptr;
  auto result = std::make_shared<const Template>(metadata);
  return result->yields_to(metadata.find<std::string>(tokenizer_keys::kChatTemplate).value_or("")) ? nullptr : result;
}

Template::Template(const Metadata& metadata)
    : source_(metadata.get<std::string>(preset_keys::kGoTemplate)),
      drops_thoughts_(metadata.find<bool>(preset_keys::kDropsThoughts).value_or(false)) {
  const jinja::Budget budget = jinja::budget_to_parse(source_);
  program_ = parse(source_);
  add_fields(program_, fields_);
  if (!fields_.contains("messages")) {
    if (!fields_.contains("response")) program_.push_back(parse("{{ .Response }}")[0]);
    cut_after_response(last_turn_ = program_);
  }
  ThoughtTags tags;
  tags.find_in(program_, false);
  thinks_ = (tags.opens && tags.closes) || metadata.find<std::string>("general.architecture") == "gpt-oss";
}

// Ollama guesses from their words what each can do, and takes the Jinja template only if it can do more.
bool Template::yields_to(std::string_view jinja) const {
  const bool has_tools = fields_.contains("tools");
  const bool shows_results = has_tools && fields_.contains("toolcalls") &&
                             has_any(source_, {R"(eq .Role "tool")", "tool_response", "TOOL_RESULTS"});
  const bool its_tools = has_any(jinja, {"tools", "tool_call"});
  const bool its_results = has_any(jinja, {"tool_calls", "assistant_tool_call"}) &&
                           has_any(jinja, {"tool_response", "tool_results", "ipython", "role'] == 'tool'",
                                           R"(role'] == "tool")", R"(role"] == 'tool')", R"(role"] == "tool")",
                                           "message.role == 'tool'", R"(message.role == "tool")"});
  const bool its_thoughts = (has_any(jinja, {"<think>"}) && has_any(jinja, {"</think>"})) ||
                            (has_any(jinja, {"content.split('</think>')", R"(content.split("</think>"))"}) &&
                             !has_any(jinja, {"reasoning_content", "<SPECIAL_12>"}));
  const bool inserts = fields_.contains("suffix");
  if (int{its_tools} + int{its_thoughts} > int{has_tools} + int{thinks_} + int{inserts}) {
    return its_results || !shows_results;
  }
  return its_results && has_tools && !shows_results && its_thoughts == thinks_ && !inserts;
}

// A model that can think does so unless it is told not to.
std::vector<Member> Template::thinking_of(const jinja::Dict& variables) const {
  const jinja::Value *enabled = variables.find("enable_thinking"), *effort = variables.find("reasoning_effort");
  const bool declined = enabled != nullptr && !enabled->truthy(), think = thinks_ && !declined;
  const Text level = !think ? Text() : effort != nullptr ? effort->text() : Text("medium");
  return {{Text("Think"), {think}}, {Text("ThinkLevel"), {level}}, {Text("IsThinkSet"), {thinks_ || declined}}};
}

Text Template::render(const jinja::Dict& variables) const {
  const jinja::Budget budget = jinja::budget_to_render(variables);
  require(variables.find("add_generation_prompt")->truthy(), "it cannot leave out the start of the answer");
  const jinja::List& messages = variables.find("messages")->list();
  const std::vector<Turn> turns = turns_of(messages, drops_thoughts_);
  Text out;
  const auto run = [&](const Body& body, std::initializer_list<Member> given) {
    std::vector<Member> data = thinking_of(variables);
    data.insert(data.end(), given);
    execute(body, {Value::Kind::map, std::move(data)}, out);
  };
  if (fields_.contains("messages")) {
    run(program_, {{Text("System"), {system_of(messages)}},
                   {Text("Messages"), messages_value(turns)},
                   {Text("Tools"), tools_value(*variables.find("tools"))},
                   {Text("Response"), {""}}});
    return out;
  }

  // The older kind of template takes a system prompt, a question and an answer at a time.
  Text system, prompt, response;
  const auto flush = [&](const Body& body) {
    run(body, {{Text("System"), {std::exchange(system, {})}},
               {Text("Prompt"), {std::exchange(prompt, {})}},
               {Text("Response"), {std::exchange(response, {})}}});
  };
  for (const Turn& turn : turns) {
    const std::string_view role = turn.role.view();
    Text* place = role == "system" ? &system : role == "user" ? &prompt : role == "assistant" ? &response : nullptr;
    if (place == nullptr) continue;
    if (place != &response && (!response.empty() || (place == &system && !prompt.empty()))) flush(program_);
    *place = turn.content;
  }
  flush(last_turn_);
  return out;
}

}  // namespace skerry::go
