#include "text/go/ollama_data.h"

#include <algorithm>

#include "base/error.h"

namespace skerry::go {
namespace {

using jinja::Text;
using Kind = Value::Kind;
using Spelling = Value::Spelling;

// None where it is missing.
jinja::Value at(const jinja::Value& object, const char* key) {
  const jinja::Value* found = object.is(jinja::Kind::dict) ? object.dict().find(key) : nullptr;
  return found != nullptr ? *found : nullptr;
}

Value text_at(const jinja::Value& object, const char* key) {
  const jinja::Value value = at(object, key);
  return {value.is(jinja::Kind::none) ? Text() : value.text()};
}

Member field(const char* name, Value value, const char* json_name = nullptr) {
  return {Text(name), std::move(value), json_name};
}

Member optional_field(const char* name, Value value, const char* json_name) {
  return {Text(name), std::move(value), json_name, true};
}

// An `any` is left out only where it is nil.
Member any_field(const char* name, const jinja::Value& object, const char* key) {
  return {Text(name), from_plain(at(object, key)), key, at(object, key).is(jinja::Kind::none)};
}

Value null_if(bool is_null, Value value) {
  value.is_null = is_null;
  return value;
}

template <class Convert>
Value list_of(const jinja::Value& items, const Convert& convert, Spelling spelling = Spelling::plain) {
  const bool is_null = items.is(jinja::Kind::none);
  std::vector<Member> members;
  for (int64_t i = 0; !is_null && i < items.list().size(); ++i) members.push_back({{}, convert(items.list()[i])});
  return null_if(is_null, {Kind::list, std::move(members), spelling});
}

Value property(const jinja::Value& schema);

std::vector<Member> properties_of(const jinja::Value& schema) {
  std::vector<Member> members;
  if (const jinja::Value all = at(schema, "properties"); all.truthy()) {
    for (const auto& [name, one] : all.dict().entries()) members.push_back({name.text(), property(one)});
  }
  return members;
}

Value property(const jinja::Value& schema) {
  jinja::Value types = at(schema, "type");
  if (types.is(jinja::Kind::string)) types = jinja::List(jinja::List::Flavor::list, {types});
  return {Kind::record,
          {optional_field("AnyOf", list_of(at(schema, "anyOf"), property), "anyOf"),
           optional_field("Type", list_of(types, from_plain, Spelling::bare_if_single), "type"),
           any_field("Items", schema, "items"),
           optional_field("Description", text_at(schema, "description"), "description"),
           optional_field("Enum", list_of(at(schema, "enum"), from_plain), "enum"),
           {Text("Properties"),
            {Kind::map, properties_of(schema)},
            "properties",
            at(schema, "properties").is(jinja::Kind::none)},
           optional_field("Required", list_of(at(schema, "required"), from_plain), "required")}};
}

// Only the outermost properties are sorted.
Value parameters(const jinja::Value& schema) {
  std::vector<Member> sorted = properties_of(schema);
  std::ranges::sort(sorted, {}, [](const Member& member) { return member.name.view(); });
  const bool has_none = at(schema, "properties").is(jinja::Kind::none);
  return {Kind::record,
          {field("Type", text_at(schema, "type"), "type"), any_field("Defs", schema, "$defs"),
           any_field("Items", schema, "items"),
           optional_field("Required", list_of(at(schema, "required"), from_plain), "required"),
           field("Properties", null_if(has_none, {Kind::map, std::move(sorted), Spelling::as_json}), "properties")}};
}

Value tool(const jinja::Value& given) {
  const jinja::Value function = at(given, "function");
  const Value described{Kind::record,
                        {field("Name", text_at(function, "name"), "name"),
                         field("Description", text_at(function, "description"), "description"),
                         field("Parameters", parameters(at(function, "parameters")), "parameters")}};
  return {Kind::record,
          {field("Type", text_at(given, "type"), "type"), any_field("Items", given, "items"),
           field("Function", described, "function")},
          Spelling::as_json};
}

Value call(const jinja::Value& given) {
  const jinja::Value function = at(given, "function");
  Value arguments = from_plain(at(function, "arguments"));
  require(arguments.kind == Kind::map, "a tool call's arguments must be an object");
  arguments.spelling = Spelling::as_json;
  const Value called{Kind::record,
                     {field("Index", {0}), field("Name", text_at(function, "name")), field("Arguments", arguments)}};
  return {Kind::record, {field("ID", text_at(given, "id")), field("Function", called)}};
}

Text content_of(const jinja::Value& message) {
  const jinja::Value content = at(message, "content");
  if (!content.is(jinja::Kind::list)) return text_at(message, "content").scalar.text();
  Text joined;
  for (int64_t i = 0; i < content.list().size(); ++i) {
    const jinja::Value text = at(content.list()[i], "text");
    require(text.is(jinja::Kind::string), "it has no place for a part that is not text");
    joined.append(text.text());
  }
  return joined;
}

Text without_thought(const Text& answer) {
  constexpr std::string_view kSpace = " \t\n\v\f\r", kOpen = "<think>", kClose = "</think>";
  const std::string_view text = answer.view();
  const auto after_space = [&](size_t from) { return std::min(text.find_first_not_of(kSpace, from), text.size()); };
  if (!kOpen.starts_with(text.substr(after_space(0), kOpen.size()))) return answer;
  const size_t close = text.find(kClose);
  return close == std::string_view::npos ? Text() : answer.part(after_space(close + kClose.size()));
}

}  // namespace

std::vector<Turn> turns_of(const jinja::List& messages, bool drops_thoughts) {
  int64_t last_question = messages.size() - 1;
  while (last_question >= 0 && at(messages[last_question], "role").view() != "user") --last_question;
  std::vector<Turn> turns;
  for (int64_t i = 0; i < messages.size(); ++i) {
    Turn turn{at(messages[i], "role").text(), content_of(messages[i]), messages[i]};
    const std::string_view role = turn.role.view();
    if (drops_thoughts && role == "assistant" && i < last_question) turn.content = without_thought(turn.content);
    if (turns.empty() || turns.back().role.view() != role || role == "tool") {
      turns.push_back(std::move(turn));
    } else {
      turns.back().content.append("\n\n");
      turns.back().content.append(turn.content);
    }
  }
  return turns;
}

Value messages_value(std::span<const Turn> turns) {
  std::vector<Member> members;
  for (const auto& [role, content, message] : turns) {
    const char* thought = at(message, "thinking").truthy() ? "thinking" : "reasoning_content";
    const jinja::Value calls = at(message, "tool_calls");
    members.push_back(
        {{},
         {Kind::record,
          {field("Role", {role}), field("Content", {content}), field("Thinking", text_at(message, thought)),
           field("Images", list_of(nullptr, from_plain)), field("ToolCalls", list_of(calls, call)),
           field("ToolName", text_at(message, "name")), field("ToolCallID", text_at(message, "tool_call_id"))}}});
  }
  return {Kind::list, std::move(members)};
}

Value tools_value(const jinja::Value& tools) { return list_of(tools, tool, Spelling::as_json); }

}  // namespace skerry::go
