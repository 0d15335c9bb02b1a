// How a family of models writes its reasoning and its tool calls.
#pragma once

#include <string_view>
#include <vector>

#include "text/json.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry {

enum class CallSyntax {
  tagged_json,   // <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>
  tagged_xml,    // <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
  bare_json,     // {"name": "f", "parameters": {"x": 1}}
  mistral_list,  // [TOOL_CALLS][{"name": "f", "arguments": {"x": 1}}]
  mistral_args,  // [TOOL_CALLS]f[ARGS]{"x": 1}
  gemma,         // <|tool_call>call:f{x:1}<tool_call|>
  harmony,       // <|channel|>commentary to=functions.f<|message|>{"x": 1}
};

// Where a prompt leaves the model.
enum class Reasoning { possible, open, closed };

namespace markers {

inline constexpr std::string_view kFunctionOpen = "<function=", kFunctionClose = "</function>";
inline constexpr std::string_view kMistralArguments = "[ARGS]", kMistralId = "[CALL_ID]";
inline constexpr std::string_view kGemmaCall = "call:", kGemmaResponse = "<|tool_response>";
inline constexpr std::string_view kStart = "<|start|>", kChannel = "<|channel|>", kConstrain = "<|constrain|>",
                                  kMessage = "<|message|>", kEnd = "<|end|>", kRecipient = "to=functions.";

}  // namespace markers

struct AnswerFormat {
  static AnswerFormat of_template(std::string_view source);

  // The control tokens that a parser must see.
  std::vector<Token> shown_tokens(const Tokenizer& tokenizer) const;

  CallSyntax syntax = CallSyntax::tagged_json;
  bool native = false;  // the template teaches this syntax itself
  std::string_view call_open = "<tool_call>", call_close = "</tool_call>";
  std::string_view reasoning_open, reasoning_close;  // empty for a model that does not reason
};

struct Tool {
  std::string name, description;
  Json parameters;  // a schema
  bool strict = false;
};

struct ToolCall {
  std::string name;
  Json arguments;  // an object
  std::string id;
};

std::string_view trimmed(std::string_view text);

}  // namespace skerry
