#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "grammar/answer_pieces.h"
#include "text/answer/demands.h"
#include "text/conversation.h"
#include "tokenizer/small_vocabularies.h"

namespace skerry {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

// Enough of each family's template to tell it by.
constexpr const char* kQwen = "<tool_call> </think>";
constexpr const char* kQwenXml = "<tool_call> <function= </think>";
constexpr const char* kLlama = "<|start_header_id|> \"parameters\"";
constexpr const char* kMistral = "[TOOL_CALLS]";
constexpr const char* kNewMistral = "[TOOL_CALLS] [ARGS] [THINK]";
constexpr const char* kGemma = "<|tool_call>";
constexpr const char* kHarmony = "<|channel|> <|message|>";

const std::vector<Tool> tools{
    {"f", "Does it.", Json::parse(R"({"type": "object", "required": ["n", "s"], "properties": {
    "list": {"type": "array", "items": {"type": "string"}, "description": "l"},
    "n": {"type": "integer", "description": "n"}, "s": {"type": "string", "description": "s"}}})")}};

std::string parse_in_pieces(const AnswerFormat& format, std::string_view text, Reasoning start, size_t piece) {
  std::string summary;
  for (const AnswerPart& part : parts_in_pieces({format, start, tools}, text, piece)) {
    const ToolCall& call = part.tool_call;
    summary += part.kind == AnswerPart::call
                   ? "(" + call.name + " " + call.arguments.dump() + ")"
                   : (part.kind == AnswerPart::content ? "(say " : "(think ") + part.text + ")";
  }
  return summary;
}

std::string parsed(std::string_view source, std::string_view text, Reasoning start = Reasoning::possible) {
  const AnswerFormat format = AnswerFormat::of_template(source);
  const std::string whole = parse_in_pieces(format, text, start, text.size() + 1);
  for (const size_t piece : {1, 2, 5}) EXPECT_EQ(parse_in_pieces(format, text, start, piece), whole) << text;
  return whole;
}

TEST(AnswerParser, ReadsEachFamily) {
  EXPECT_EQ(parsed(kQwen,
                   "\n<think>\nhm\n\nso\n</think>\n\nFirst.\n<tool_call>\n{\"name\": \"f\", \"arguments\": "
                   "{\"s\": \"}</tool_call>\\\"\"}}\n</tool_call>\n<tool_call>{\"name\": \"g\"}</tool_call>\n"),
            "(think hm\n\nso)(say First.)(f {\"s\":\"}</tool_call>\\\"\"})(g {})");
  EXPECT_EQ(
      parsed(
          kQwenXml,
          "hm</think><tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n<parameter=n>\n12\n</parameter>\n"
          "<parameter=b>\nTrue\n</parameter><parameter=t>\n a\n</function>\n\n</parameter>\n</function>\n</tool_call>",
          Reasoning::open),
      R"((think hm)(f {"s":"12","n":12,"b":true,"t":" a\n</function>\n"}))");
  EXPECT_EQ(
      parsed(kLlama, R"( { "type": "function", "name": "f", "parameters": {"n": 1}}; {"name": "f", "parameters": {}})"),
      R"((f {"n":1})(f {}))");
  EXPECT_EQ(
      parsed(kMistral,
             R"(Ok.[TOOL_CALLS] [{"name": "f", "arguments": {"n": 1}, "id": "x"}, {"name": "g", "arguments": "{}"}])"),
      R"((say Ok.)(f {"n":1})(g {}))");
  EXPECT_EQ(parsed(kNewMistral, R"([THINK]hm[/THINK][TOOL_CALLS]f[ARGS]{"n": [1]}[TOOL_CALLS]g[CALL_ID]abc[ARGS]{})"),
            R"((think hm)(f {"n":[1]})(g {}))");
  EXPECT_EQ(
      parsed(
          kGemma,
          R"(<|channel>thought hm<channel|><|tool_call>call:f{a:{b:[1,<|"|>x:"}<tool_call|><|"|>]},c:true}<tool_call|>)"),
      R"((think hm)(f {"a":{"b":[1,"x:\"}<tool_call|>"]},"c":true}))");
  EXPECT_EQ(
      parsed(kHarmony,
             "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>"
             "<|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"n\": 1}"),
      R"((think hm)(say Wait.)(f {"n":1}))");
  EXPECT_EQ(parsed(kHarmony, "<|channel|>final<|message|>Yes.\n"), "(say Yes.\n)");
}

TEST(AnswerParser, GivesBackWhatItCannotParse) {
  const std::pair<const char*, std::string> cases[] = {
      {kQwen, "Sure <tool_call>\n{\"name\": \"f\", \"argu"},
      {kQwen, " a </think> b <think> c <tool_ca"},
      {kQwen, "<tool_call>{\"name\": 1}</tool_call> \n"},
      {kQwenXml, "<tool_call>\n<function=f>\nprose</function></tool_call>"},
      {kQwenXml, "<tool_call>\n<function=f>\n<parameter=s>\ncut"},
      {kLlama, R"({"name": "Ann", "age": 3})"},
      {kMistral, "[TOOL_CALLS][] none"},
      {kGemma, "<|tool_call>call:f<tool_call|>"},
      {kGemma, "<|tool_call>call:f{s:<|\"|>cut"},
      {kHarmony, "no header at all"}};
  for (const auto& [source, text] : cases) EXPECT_EQ(parsed(source, text), "(say " + text + ")");
  EXPECT_EQ(parsed(kQwen, "Use <tool_call> so: <tool_call>{\"name\": \"f\"}</tool_"),
            "(say Use <tool_call> so:)(f {})");
  EXPECT_EQ(parsed(kQwen, "<think>never closed </thi"), "(think never closed </thi)");
}

TEST(AnswerParser, ReleasesTextAsItComes) {
  AnswerParser parser(AnswerFormat::of_template(kQwen), Reasoning::open, tools);
  EXPECT_EQ(parser.push("a <").at(0).text, "a");
  EXPECT_EQ(parser.push("/think>b").at(0).text, "b");
  EXPECT_EQ(parser.push("<tool_call>{\"name\": \"f\"}").at(0).tool_call.name, "f");
}

TEST(AnswerParser, TakesAnyBytesHoweverTheyAreCut) {
  const Strings pieces = {"<think>",
                          "</think>",
                          "<tool_call>",
                          "</tool_call>",
                          "<function=f>",
                          "</function>",
                          "<parameter=s>",
                          "</parameter>",
                          "{\"name\": \"f\"",
                          "{",
                          "}",
                          "[",
                          "]",
                          "\"",
                          "\\",
                          " ",
                          "\n",
                          "a",
                          ":",
                          ";",
                          "\xE6",
                          "[TOOL_CALLS]",
                          "[ARGS]",
                          "<|tool_call>call:f",
                          "<tool_call|>",
                          "<|\"|>",
                          "<|channel|>analysis",
                          "<|message|>",
                          "<|end|>",
                          "to=functions.f",
                          "<|channel>thought",
                          "<channel|>",
                          "<"};
  std::mt19937 random(1);
  for (int round = 0; round < 3000 && !HasFailure(); ++round) {
    std::string text;
    for (int count = random() % 14; count > 0; --count) text += pieces[random() % pieces.size()];
    for (const char* source : {kQwen, kQwenXml, kLlama, kMistral, kNewMistral, kGemma, kHarmony}) parsed(source, text);
  }
}

std::string text_of(const Prompter& prompter, Conversation conversation) {
  std::string text;
  for (const TextPiece& piece : prompter.render(std::move(conversation)).pieces) text += piece.text;
  return text;
}

const Message system_message{"system", "Be brief."}, user{"user", "One?"}, assistant{"assistant", "Two."};

TEST(Prompter, FoldsASystemMessageThatTheTemplateRejectsOrDrops) {
  const Metadata metadata = byte_level_metadata();
  for (const std::string late : {"{{ raise_exception('no') }}", ""}) {
    const Prompter prompter(metadata, Tokenizer(metadata),
                            "{% for m in messages %}{% if m.role == 'system' and not loop.first %}" + late +
                                "{% else %}[{{ m.role }} {{ m.content }}]{% endif %}{% endfor %}");
    EXPECT_EQ(text_of(prompter, {{system_message, {"developer", "Be kind."}, user, assistant, system_message, user}}),
              "[system Be brief.\n\nBe kind.][user One?][assistant Two.][user Be brief.\n\nOne?]");
    EXPECT_EQ(text_of(prompter, {{user, user, assistant}}), "[user One?][user One?]Two.");
  }
}

class PublishedTemplate : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const char* data = std::getenv("SKERRY_TEST_DATA");
    if (data == nullptr) GTEST_SKIP() << "SKERRY_TEST_DATA does not name a folder with templates";
    std::ifstream file(std::filesystem::path(data) / "templates" / (std::string(GetParam()) + ".jinja"));
    ASSERT_TRUE(file.good());
    source_.assign(std::istreambuf_iterator<char>(file), {});
    add_token(metadata_, "<s>", TokenKind::control);
    add_token(metadata_, "</s>", TokenKind::control);
    prompter_.emplace(metadata_, Tokenizer(metadata_), source_);
  }

  Metadata metadata_ = byte_level_metadata();
  std::string source_;
  std::optional<Prompter> prompter_;
};

TEST_P(PublishedTemplate, LosesNoMessage) {
  const Message calls{.role = "assistant",
                      .calls = {{"f", {{"s", "first"}}, "call_1"}, {"f", {{"s", "second"}}, "call_2"}}};
  const std::string text = text_of(*prompter_, {{system_message,
                                                 user,
                                                 calls,
                                                 {.role = "tool", .content = "third", .call_id = "call_1"},
                                                 {.role = "tool", .content = "fourth", .call_id = "call_2"},
                                                 assistant,
                                                 {"system", "fifth"},
                                                 {"user", "sixth"},
                                                 {"user", "seventh"}},
                                                tools});
  for (const char* word :
       {"Be brief.", "Does it.", "One?", "first", "second", "third", "fourth", "Two.", "fifth", "sixth", "seventh"}) {
    EXPECT_THAT(text, HasSubstr(word));
  }
}

TEST_P(PublishedTemplate, KeepsThePrefixBeforeALateSystemMessage) {
  const std::string usual = text_of(*prompter_, {{user, assistant, user}});
  EXPECT_THAT(text_of(*prompter_, {{user, assistant, system_message, user}}),
              StartsWith(usual.substr(0, usual.find("Two.") + 4)));
}

// The publisher's own way of writing a call is the oracle for both the parser and the grammar.
TEST_P(PublishedTemplate, WritesCallsThatParseAndThatTheGrammarAllows) {
  const Json arguments = {{"list", Json::array_of("a b")}, {"n", 12}, {"s", "x < \"y\"\n12"}};
  const std::string whole = text_of(
      *prompter_, {{user, {.role = "assistant", .calls = {{"f", arguments, "a"}}}}, tools, Json::object(), false});
  const AnswerFormat& format = prompter_->format();
  const bool is_harmony = format.syntax == CallSyntax::harmony;
  std::string answer = whole.substr(whole.rfind(format.call_open) - (is_harmony ? 1 : 0));
  for (const char* end :
       {"<|im_end|>", "<|eot_id|>", "</s>", "<|call|>", "<|tool_response>", "<end_of_turn>", "<｜end"}) {
    answer = answer.substr(0, answer.find(end));
  }
  EXPECT_EQ(parse_in_pieces(format, answer, Reasoning::possible, 1), "(f " + arguments.dump() + ")");

  GrammarCache cache{Tokenizer(metadata_)};
  const auto grammar =
      answer_grammar(cache, format, Reasoning::possible, tools, {.calls = AnswerDemands::Calls::required});
  const auto follow = [&](const std::string& text) {
    Grammar::Position position = grammar->start();
    for (const Token token : byte_tokens(text)) position = grammar->after(position, token);
  };
  EXPECT_NO_THROW(follow(answer)) << answer;
  EXPECT_ANY_THROW(follow(answer.replace(answer.find("12"), 2, "no"))) << answer;
}

INSTANTIATE_TEST_SUITE_P(Families, PublishedTemplate,
                         testing::Values("Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "Qwen3-Coder", "Qwen3.5-4B",
                                         "GLM-4.6", "HuggingFaceTB-SmolLM3-3B",
                                         "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "google-gemma-2-2b-it",
                                         "google-gemma-4-31B-it", "meta-llama-Llama-3.1-8B-Instruct",
                                         "mistralai-Mistral-Nemo-Instruct-2407", "openai-gpt-oss-120b"));

}  // namespace
}  // namespace skerry
