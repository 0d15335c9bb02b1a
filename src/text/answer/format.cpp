#include "text/answer/format.h"

#include "text/grammar/spelling.h"

namespace skerry {

AnswerFormat AnswerFormat::of_template(std::string_view source) {
  using namespace markers;
  const auto has = [&](std::string_view part) { return source.find(part) != std::string_view::npos; };
  if (has(kChannel) && has(kMessage)) return {CallSyntax::harmony, true, kRecipient, kEnd, "<|channel|>analysis", kEnd};
  if (has("<|tool_call>")) {
    return {CallSyntax::gemma, true, "<|tool_call>", "<tool_call|>", "<|channel>thought", "<channel|>"};
  }
  AnswerFormat format;
  if (has("[TOOL_CALLS]")) {
    format = {has(kMistralArguments) ? CallSyntax::mistral_args : CallSyntax::mistral_list, true, "[TOOL_CALLS]", ""};
  } else if (has(format.call_open) && !has("<arg_key>")) {
    format = {has(kFunctionOpen) ? CallSyntax::tagged_xml : CallSyntax::tagged_json, true};
  } else if (has("<|start_header_id|>") && has("\"parameters\"")) {
    format = {CallSyntax::bare_json, true, "{\"name\"", ";"};
  }
  for (const auto& [open, close] : {std::pair{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}}) {
    if (has(open) || has(close)) format.reasoning_open = open, format.reasoning_close = close;
  }
  return format;
}

std::vector<Token> AnswerFormat::shown_tokens(const Tokenizer& tokenizer) const {
  using namespace markers;
  std::vector<std::string_view> spellings{call_open, call_close, reasoning_open, reasoning_close};
  if (syntax == CallSyntax::harmony) spellings.insert(spellings.end(), {kStart, kChannel, kConstrain, kMessage});
  if (syntax == CallSyntax::gemma) spellings.insert(spellings.end(), {"<|channel>", grammar::kGemmaQuote});
  if (syntax == CallSyntax::mistral_args) spellings.insert(spellings.end(), {kMistralArguments, kMistralId});
  std::vector<Token> tokens;
  for (const std::string_view spelling : spellings) {
    if (const std::optional<Token> token = tokenizer.find(spelling)) tokens.push_back(*token);
  }
  return tokens;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

}  // namespace skerry
