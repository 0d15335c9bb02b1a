#include "text/answer/calls.h"

#include <algorithm>
#include <set>

#include "text/grammar/keywords.h"
#include "text/grammar/spelling.h"

namespace skerry {
namespace {

using namespace markers;
using grammar::kGemmaQuote;
using grammar::kParameterClose;
using grammar::kParameterOpen;

constexpr size_t kLongestLead = 256;  // of what comes before a call's arguments

// Removes and gives what comes before the marker, or everything. The marker goes too.
std::string_view take_until(std::string_view& text, std::string_view marker) {
  const std::string_view before = text.substr(0, text.find(marker));
  text.remove_prefix(std::min(before.size() + marker.size(), text.size()));
  return before;
}

const Tool* find_tool(std::span<const Tool> tools, std::string_view name) {
  const auto tool = std::ranges::find(tools, name, &Tool::name);
  return tool == tools.end() ? nullptr : &*tool;
}

Json json_or_null(std::string_view text) { return Json::try_parse(text).value_or(Json()); }

ToolCall call_of(const Json& call) {
  const Json& arguments = call[call.find("arguments") != nullptr ? "arguments" : "parameters"];
  return {call["name"].is_string() ? call["name"].text() : "", arguments.is_null()     ? Json::object()
                                                               : arguments.is_string() ? json_or_null(arguments.text())
                                                                                       : arguments};
}

// The kinds of JSON that a parameter's schema names, through its references and branches.
std::set<std::string_view> declared_kinds(const Json& root, const Json& schema) {
  constexpr size_t kMostSchemas = 256;
  std::set<std::string_view> kinds;
  std::vector<const Json*> schemas{&schema};
  for (size_t i = 0; i < std::min(schemas.size(), kMostSchemas); ++i) {
    const Json& each = *schemas[i];
    const Json& types = each["type"];
    for (const Json& type : types.is_string() ? std::span(&types, 1) : types.items()) {
      kinds.insert(type.is("integer") ? "number" : std::string_view(type.text()));
    }
    for (const Json& value : each["enum"].items()) kinds.insert(value.kind_name());
    if (const Json* value = each.find("const")) kinds.insert(value->kind_name());
    if (const Json* target = grammar::resolve_reference(root, each["$ref"].text())) schemas.push_back(target);
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& branch : each[key].items()) schemas.push_back(&branch);
    }
  }
  return kinds;
}

// Strings are not quoted, so only the schema can tell 12 from "12". Templates print other values as Python does.
Json parameter_value(std::string_view text, const std::set<std::string_view>& kinds) {
  const std::string_view word = trimmed(text);
  const std::optional<Json> value = Json::try_parse(word == "True"    ? "true"
                                                    : word == "False" ? "false"
                                                    : word == "None"  ? "null"
                                                                      : word);
  return value && !value->is_string() && (kinds.contains(value->kind_name()) || !kinds.contains("string")) ? *value
                                                                                                           : Json(text);
}

ToolCall read_xml(std::string_view text, std::span<const Tool> tools) {
  take_until(text, kFunctionOpen);
  ToolCall call{std::string(trimmed(take_until(text, ">"))), Json::object()};
  const Tool unknown;
  const Tool* tool = find_tool(tools, call.name);
  const Json& schema = (tool != nullptr ? *tool : unknown).parameters;
  while (trimmed(text) != kFunctionClose) {
    if (text.empty() || !trimmed(take_until(text, kParameterOpen)).empty()) return {};
    const std::string_view key = trimmed(take_until(text, ">"));
    std::string_view value = take_until(text, kParameterClose);
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    const Json* own = schema["properties"].find(key);
    call.arguments.add(
        std::string(key),
        parameter_value(value, declared_kinds(schema, own != nullptr ? *own : schema["additionalProperties"])));
  }
  return call;
}

// Rewrites the arguments as JSON, by quoting keys and strings.
ToolCall read_gemma(std::string_view text) {
  take_until(text, kGemmaCall);
  const std::string_view name = text.substr(0, text.find('{'));
  text = text.substr(name.size(), text.rfind('}') + 1 - name.size());
  std::string json;
  while (!text.empty()) {
    if (text.starts_with(kGemmaQuote)) {
      text.remove_prefix(kGemmaQuote.size());
      json += Json(take_until(text, kGemmaQuote)).dump();
      continue;
    }
    const std::string_view word = text.substr(0, std::max<size_t>(text.find_first_of("{}[],:<"), 1));
    text.remove_prefix(word.size());
    const bool is_key = text.starts_with(':') && word.find_first_of("{,\"") == std::string_view::npos;
    json += is_key ? Json(trimmed(word)).dump() : std::string(word);
  }
  return {std::string(trimmed(name)), json_or_null(json)};
}

std::vector<ToolCall> read_unchecked(CallSyntax syntax, std::string_view text, std::span<const Tool> tools) {
  if (syntax == CallSyntax::tagged_xml) return {read_xml(text, tools)};
  if (syntax == CallSyntax::gemma) return {read_gemma(text)};
  if (syntax == CallSyntax::harmony) {
    std::string_view header = take_until(text, kMessage);
    take_until(header, kRecipient);
    return {{std::string(header.substr(0, header.find_first_of(" <"))), json_or_null(text)}};
  }
  text = trimmed(text);
  if (!text.starts_with('{') && !text.starts_with('[')) {
    return {
        {std::string(trimmed(text.substr(0, text.find_first_of("[{")))), json_or_null(text.substr(text.find('{')))}};
  }
  const Json json = json_or_null(text);
  std::vector<ToolCall> calls;
  for (const Json& call : json.is_array() ? json.items() : std::span(&json, 1)) calls.push_back(call_of(call));
  // With no marker, only the name tells a call from an answer in JSON.
  if (syntax == CallSyntax::bare_json && (calls.empty() || find_tool(tools, calls[0].name) == nullptr)) return {};
  return calls;
}

}  // namespace

std::optional<size_t> CallScanner::scan(std::string_view text) {
  if (syntax_ == CallSyntax::tagged_xml) {
    return scan_markup(text, kFunctionOpen, kParameterOpen, kParameterClose, kFunctionClose);
  }
  if (syntax_ == CallSyntax::gemma) return scan_markup(text, kGemmaCall, kGemmaQuote, kGemmaQuote, "<tool_call|>");
  return scan_json(text);
}

std::optional<size_t> CallScanner::scan_json(std::string_view text) {
  const bool name_may_lead = syntax_ == CallSyntax::mistral_list || syntax_ == CallSyntax::mistral_args;
  for (; at_ < text.size(); ++at_) {
    const char byte = text[at_];
    if (quoted_) {
      if (byte == '\\') ++at_;
      quoted_ = byte != '"';
    } else if (byte == '{' || (byte == '[' && (depth_ > 0 || !begun_))) {
      ++depth_;
    } else if (depth_ == 0) {
      begun_ |= !trimmed(text.substr(at_, 1)).empty();
      if ((begun_ && !name_may_lead) || at_ > kLongestLead) return 0;
    } else if (byte == '}' || byte == ']') {
      if (--depth_ == 0) return at_ + 1;
    } else {
      quoted_ = byte == '"';
    }
  }
  return std::nullopt;
}

std::optional<size_t> CallScanner::scan_markup(std::string_view text, std::string_view lead, std::string_view quote,
                                               std::string_view unquote, std::string_view end) {
  while (at_ < text.size()) {
    const std::string_view seen = text.substr(0, ++at_);
    if (!begun_) {
      const std::string_view start = seen.substr(std::min(seen.find_first_not_of(" \t\r\n"), seen.size()));
      if (!lead.starts_with(start) || at_ > kLongestLead) return 0;
      begun_ = start == lead;
    } else if (seen.ends_with(quoted_ ? unquote : quote)) {
      quoted_ = !quoted_;
    } else if (!quoted_ && seen.ends_with(end)) {
      return at_;
    }
  }
  return std::nullopt;
}

std::vector<ToolCall> read_calls(CallSyntax syntax, std::string_view text, std::span<const Tool> tools) {
  std::vector<ToolCall> calls = read_unchecked(syntax, text, tools);
  const auto malformed = [](const ToolCall& call) { return call.name.empty() || !call.arguments.is_object(); };
  if (std::ranges::any_of(calls, malformed)) calls.clear();
  return calls;
}

}  // namespace skerry
