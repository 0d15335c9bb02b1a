// An answer in any family's syntax. The parser must take any bytes, and find the same however they are cut.
#include "fuzz/harness.h"
#include "grammar/answer_pieces.h"

namespace skerry::fuzz {
namespace {

std::string parsed(const AnswerFormat& format, Reasoning start, std::string_view text, size_t piece) {
  static const std::vector<Tool> tools{{"f", "", Json::parse(R"({"properties": {"n": {"type": "integer"},
      "s": {"anyOf": [{"type": "string"}, {"$ref": "#"}, {"enum": [null]}]}}})")}};
  std::string summary;
  for (const auto& [kind, words, call] : parts_in_pieces({format, start, tools}, text, piece)) {
    check(kind != AnswerPart::call || (!call.name.empty() && call.arguments.is_object()), "a call is whole");
    summary.append(1, static_cast<char>(kind)).append(words).append(call.name).append(call.arguments.dump());
  }
  return summary;
}

}  // namespace

void exercise(std::string_view input) {
  constexpr const char* kTemplates[] = {
      "<tool_call> </think>",   "<tool_call> <function= </think>", "<|start_header_id|> \"parameters\"",
      "[TOOL_CALLS]",           "[TOOL_CALLS] [ARGS] [THINK]",     "<|tool_call>",
      "<|channel|> <|message|>"};
  const AnswerFormat format = AnswerFormat::of_template(kTemplates[take_choice(input, std::size(kTemplates))]);
  const auto start = static_cast<Reasoning>(take_choice(input, format.reasoning_open.empty() ? 1 : 3));
  try {
    const std::string whole = parsed(format, start, input, input.size());
    for (const size_t piece : {1, 7}) check(parsed(format, start, input, piece) == whole, "cuts change nothing");
  } catch (const Error& error) {
    check(false, error.what());
  }
}

}  // namespace skerry::fuzz
