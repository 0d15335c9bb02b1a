#include "text/chat_template.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "files/preset_keys.h"
#include "files/tokenizer_keys.h"
#include "text/go/template.h"
#include "text/jinja/from_json.h"
#include "text/visible.h"

namespace skerry {
namespace {

namespace keys = tokenizer_keys;
using jinja::Dict;
using jinja::Kind;
using jinja::List;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

// Templates build control tokens from these, as in '<|' + role + '|>'. Any other role could spell any token.
constexpr std::string_view kKnownRoles[] = {"system", "developer", "user",    "assistant",  "model",
                                            "tool",   "function",  "ipython", "observation"};

// Says what an Error was about. A template chooses its own messages, so they are made harmless to print.
template <class Work>
auto concerning(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", subject, with_visible_controls(error.what()));
  }
}

template <class Work>
auto concerning_go(const Work& work) {
  try {
    return concerning("the Go template in Ollama's manifest", work);
  } catch (const Error& error) {
    fail("{}. A Jinja template can take its place: see --chat-template-file", error.what());
  }
}

jinja::Template compile(std::string_view source) {
  return concerning("chat template", [&] { return jinja::Template(source); });
}

Value parse(std::string_view subject, std::string_view json, Kind expected) {
  const Value value = concerning(subject, [&] { return jinja::from_json(json); });
  require(value.is(expected), "{}: expected a JSON {}", subject, expected == Kind::list ? "array" : "object");
  return value;
}

List with_trusted_roles(const List& messages) {
  require(messages.size() > 0, "messages: expected at least one");
  const Value role_key = "role";
  List result;
  for (int64_t i = 0; i < messages.size(); ++i) {
    const Value original = messages[i];
    const Value* role = original.is(Kind::dict) ? original.dict().find(role_key) : nullptr;
    require(role != nullptr && role->is(Kind::string), "messages[{}]: expected an object whose role is a string", i);
    Dict message = original.dict();
    if (std::ranges::count(kKnownRoles, role->view()) != 0) message.set(role_key, Text(role->view()));
    result.push(std::move(message));
  }
  return result;
}

Dict message_value(const ChatMessage& message) {
  Dict value;
  value.set("role", Text(message.role, Origin::foreign));
  if (message.sounds == 0) {
    value.set("content", Text(message.content, Origin::foreign));
    return value;
  }
  List parts;
  for (int i = 0; i <= message.sounds; ++i) {
    Dict part;
    part.set("type", i < message.sounds ? "audio" : "text");
    if (i == message.sounds) part.set("text", Text(message.content, Origin::foreign));
    parts.push(std::move(part));
  }
  value.set("content", std::move(parts));
  return value;
}

Dict special_tokens(const Metadata& metadata, const Tokenizer& tokenizer) {
  Dict tokens;
  if (tokenizer.bos()) tokens.set("bos_token", Text(tokenizer.bos_text()));
  if (tokenizer.eos()) tokens.set("eos_token", Text(tokenizer.eos_text()));
  for (const auto& [name, key] : {std::pair{"unk_token", keys::kUnknown},
                                  {"pad_token", keys::kPadding},
                                  {"sep_token", keys::kSeparator},
                                  {"cls_token", keys::kClassifier},
                                  {"mask_token", keys::kMask}}) {
    const int64_t id = metadata.find<int64_t>(key).value_or(-1);
    if (id >= 0 && id < tokenizer.size()) tokens.set(name, Text(tokenizer.bytes(static_cast<Token>(id))));
  }
  return tokens;
}

std::vector<TextPiece> pieces_of(const Text& text) {
  std::vector<TextPiece> pieces;
  size_t done = 0;
  const auto add_until = [&](size_t end, bool trusted) {
    if (end > done) pieces.push_back({std::string(text.view().substr(done, end - done)), trusted});
    done = end;
  };
  for (const Text::Range& foreign : text.foreign_ranges()) {
    add_until(foreign.begin, true);
    add_until(foreign.end, false);
  }
  add_until(text.size(), true);
  return pieces;
}

}  // namespace

std::optional<ChatTemplate> ChatTemplate::of_model(const Metadata& metadata, const Tokenizer& tokenizer) {
  if (auto stored = concerning_go([&] { return go::Template::of_model(metadata); })) {
    ChatTemplate result("", metadata, tokenizer);
    result.go_ = std::move(stored);
    return result;
  }
  const auto source = metadata.find<std::string>(keys::kChatTemplate);
  if (const auto renderer = metadata.find<std::string>(preset_keys::kRenderer)) {
    const std::string notice = fmt::format("Ollama formats this model's prompts with code of its own ({:.100})",
                                           with_visible_controls(*renderer));
    require(source && !source->empty(), "{}: give the publisher's template with --chat-template-file", notice);
    log(LogLevel::warn, "{}. Skerry uses a Jinja template, so they may differ", notice);
  }
  if (!source || source->empty()) return std::nullopt;
  ChatTemplate result(*source, metadata, tokenizer);
  const auto tool_use = metadata.find<std::string>(std::string(keys::kChatTemplate) + ".tool_use");
  if (tool_use) result.tool_use_ = compile(*tool_use);
  return result;
}

std::string ChatTemplate::source_of(const Metadata& metadata) {
  try {
    if (!go::Template::of_model(metadata)) return metadata.find<std::string>(keys::kChatTemplate).value_or("");
  } catch (const Error&) {
    if (!metadata.contains(preset_keys::kGoTemplate)) throw;  // of_model reports what is wrong with that
  }
  return metadata.get<std::string>(preset_keys::kGoTemplate);
}

ChatTemplate::ChatTemplate(std::string_view source, const Metadata& metadata, const Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      special_tokens_(special_tokens(metadata, tokenizer)),
      preset_system_(metadata.find<std::string>(preset_keys::kSystem)),
      default_(compile(source)) {
  const auto roles = metadata.strings(preset_keys::kRoles), contents = metadata.strings(preset_keys::kContents);
  for (size_t i = 0; i < std::min(roles.size(), contents.size()); ++i) preset_turns_.push_back({roles[i], contents[i]});
}

List ChatTemplate::with_presets(const List& messages) const {
  const std::string_view first_role = messages[0].dict().find("role")->view();
  const bool has_system = first_role == "system" || first_role == "developer";
  List result;
  const bool moves_system = has_system && !is_go();  // Ollama leaves it after the preset turns
  if (moves_system) {
    result.push(messages[0]);
  } else if (!has_system && preset_system_ && !preset_system_->empty()) {
    result.push(message_value({"system", *preset_system_}));
  }
  for (const ChatMessage& turn : preset_turns_) result.push(message_value(turn));
  for (int64_t i = moves_system ? 1 : 0; i < messages.size(); ++i) result.push(messages[i]);
  return with_trusted_roles(result);
}

std::vector<TextPiece> ChatTemplate::render(std::string_view messages_json, const ChatOptions& options) const {
  return render_value(parse("messages", messages_json, Kind::list), options);
}

std::vector<TextPiece> ChatTemplate::render(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  List list;
  for (const ChatMessage& message : messages) list.push(message_value(message));
  return render_value(std::move(list), options);
}

std::vector<TextPiece> ChatTemplate::render_value(const Value& messages, const ChatOptions& options) const {
  Dict variables = special_tokens_;
  variables.set("documents", nullptr);
  if (!options.variables_json.empty()) {
    const Value extra = parse("template variables", options.variables_json, Kind::dict);
    for (const auto& [name, value] : extra.dict().entries()) variables.set(name, value);
  }
  const bool has_tools = !options.tools_json.empty();
  variables.set("tools", has_tools ? parse("tools", options.tools_json, Kind::list) : nullptr);
  variables.set("messages", with_presets(with_trusted_roles(messages.list())));
  variables.set("add_generation_prompt", options.add_generation_prompt);
  if (is_go()) return pieces_of(concerning_go([&] { return go_->render(variables); }));
  const jinja::Template& chosen = has_tools && tool_use_ ? *tool_use_ : default_;
  return pieces_of(concerning("chat template", [&] { return chosen.render(variables); }));
}

std::vector<Token> ChatTemplate::encode(std::span<const TextPiece> pieces) const {
  std::vector<Token> tokens = tokenizer_.encode(pieces);
  const std::optional<Token> bos = tokenizer_.adds_bos() ? tokenizer_.bos() : std::nullopt;
  if (bos && (tokens.empty() || tokens.front() != *bos)) tokens.insert(tokens.begin(), *bos);
  return tokens;
}

}  // namespace skerry
