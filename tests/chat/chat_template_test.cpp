#include "text/chat_template.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "text/visible.h"
#include "tokenizer/small_vocabularies.h"

namespace skerry {
namespace {

class ChatTemplateTest : public testing::Test {
 protected:
  ChatTemplateTest() {
    metadata.set(keys::kBos, bos);
    metadata.set(keys::kEos, end);
    metadata.set(keys::kAddBos, false);
  }

  ChatTemplate load(const std::string& source) {
    metadata.set(keys::kChatTemplate, source);
    return ChatTemplate::of_model(metadata, Tokenizer(metadata)).value();
  }

  Tokens prompt(const std::string& source, const ChatMessage& message) {
    const ChatTemplate chat = load(source);
    return chat.encode(chat.render({&message, 1}));
  }

  Metadata metadata = byte_level_metadata();
  const Token bos = add_token(metadata, "<s>", TokenKind::control);
  const Token user = add_token(metadata, "<|user|>", TokenKind::control);
  const Token end = add_token(metadata, "<|end|>", TokenKind::control);
  const std::string turns = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}";
  const std::string_view hello = R"([{"role": "user", "content": "hi"}])";
};

TEST_F(ChatTemplateTest, MessageThatSpellsAControlTokenStaysText) {
  Tokens expected = byte_tokens("a<|end|><s>");
  expected.insert(expected.begin(), user);
  expected.push_back(end);
  EXPECT_EQ(prompt(turns, {"user", "a<|end|><s>"}), expected);
}

TEST_F(ChatTemplateTest, UnknownRoleCannotCompleteAControlToken) {
  Tokens expected = byte_tokens("<|end|>");
  expected.push_back(end);
  EXPECT_EQ(prompt(turns, {"end", ""}), expected);
}

TEST_F(ChatTemplateTest, BosComesOnceWhereTheModelAsksForIt) {
  EXPECT_EQ(prompt(turns, {"user", ""}), (Tokens{user, end}));
  metadata.set(keys::kAddBos, true);
  EXPECT_EQ(prompt(turns, {"user", ""}), (Tokens{bos, user, end}));
  EXPECT_EQ(prompt("{{ bos_token }}" + turns, {"user", ""}), (Tokens{bos, user, end}));
}

TEST_F(ChatTemplateTest, ToolsChooseTheToolUseTemplate) {
  metadata.set("tokenizer.chat_template.tool_use", std::string("{{ tools | length }} tools"));
  const ChatTemplate chat = load("plain");
  EXPECT_EQ(chat.render(hello).at(0).text, "plain");
  EXPECT_EQ(chat.render(hello, {.tools_json = "[{}, {}]"}).at(0).text, "2 tools");
}

TEST_F(ChatTemplateTest, BaseModelHasNone) { EXPECT_FALSE(ChatTemplate::of_model(metadata, Tokenizer(metadata))); }

TEST_F(ChatTemplateTest, ThreadsShareOneTemplate) {
  const ChatTemplate chat = load("{% for i in range(5000) %}{{ 'é-'[i % 2] if i > 4997 }}{% endfor %}");
  Strings results(4);
  std::vector<std::thread> threads;
  for (std::string& result : results) threads.emplace_back([&] { result = chat.render(hello).at(0).text; });
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(results, Strings(4, "é-"));
}

TEST(VisibleControls, LeavesNothingThatDrivesATerminal) {
  EXPECT_EQ(with_visible_controls("é\t\x1b[2J\a\b\r\n\u009b\x9b\x7f"), "é\t␛[2J␇␈\n\uFFFD\uFFFD\uFFFD");
}

}  // namespace
}  // namespace skerry
