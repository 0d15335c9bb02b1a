#include "text/text_stream.h"

#include <gtest/gtest.h>

#include <random>

#include "tokenizer/small_vocabularies.h"

namespace skerry {
namespace {

// What each token gives, and last what finish() does.
Strings increments(const Tokenizer& tokenizer, const Tokens& tokens, const TextStreamOptions& options = {}) {
  TextStream stream(tokenizer, options);
  Strings result;
  for (const Token token : tokens) result.push_back(stream.push(token));
  result.push_back(stream.finish());
  return result;
}

std::string joined(const Strings& parts) {
  std::string text;
  for (const std::string& part : parts) text += part;
  return text;
}

TEST(TextStream, HoldsACharacterUntilItIsWhole) {
  const Tokenizer tokenizer(byte_level_metadata());
  EXPECT_EQ(increments(tokenizer, byte_tokens("a🦙")), (Strings{"a", "", "", "", "🦙", ""}));
  EXPECT_EQ(increments(tokenizer, byte_tokens("\xE6\xAD")), (Strings{"", "", "�"}));
}

// The expected texts are those of Python's bytes.decode(errors="replace").
TEST(TextStream, ReplacesInvalidBytes) {
  const Tokenizer tokenizer(byte_level_metadata());
  const auto text = [&](std::string_view bytes) { return joined(increments(tokenizer, byte_tokens(bytes))); };
  EXPECT_EQ(text("x\xF1\x80\x80\xE1\x80\xC2y\x80z\x80\xBF"), "x���y�z��");
  EXPECT_EQ(text("\xC0\xAF\xE0\x80\xBF"), "�����");
  EXPECT_EQ(text("\xED\xA0\x80\xF4\x90\x80"), "������");
}

TEST(TextStream, DropsOnlyTheSpaceThatStartsAText) {
  const Tokenizer tokenizer(sentencepiece_metadata({"▁a", "▁"}));
  EXPECT_EQ(joined(increments(tokenizer, {256, 258, 258}, {.starts_text = true})), "a a");
  EXPECT_EQ(joined(increments(tokenizer, {259, 258}, {.starts_text = true})), " a");
  EXPECT_EQ(joined(increments(tokenizer, {258, 258})), " a a");
  EXPECT_EQ(joined(increments(Tokenizer(byte_level_metadata()), {' '}, {.starts_text = true})), " ");
}

TEST(TextStream, HoldsBackOnlyWhatMayBeginAStopString) {
  const Tokenizer tokenizer(sentencepiece_metadata({"xS", "TO", "Py"}));
  EXPECT_EQ(increments(tokenizer, {258, 259, 260, 'z'}, {.stop = {"STOP"}}), (Strings{"x", "", "", "", ""}));
  EXPECT_EQ(increments(tokenizer, {258, 259, 258}, {.stop = {"STOP", ""}}), (Strings{"x", "", "STOx", "S"}));
}

TEST(TextStream, ShowsHidesOrStopsAtAControlToken) {
  const Tokenizer tokenizer(sentencepiece_metadata({}));
  EXPECT_EQ(joined(increments(tokenizer, {'<', 256, 'b'})), "<b");
  EXPECT_EQ(joined(increments(tokenizer, {'<', 256, 'b'}, {.show_control = true})), "<<s>b");
  EXPECT_EQ(joined(increments(tokenizer, {'<', 256, 'b'}, {.stop = {"<s>"}})), "<");
}

TEST(TextStream, JoinsToTheUnstreamedText) {
  const Tokenizer tokenizer(sentencepiece_metadata({"ab", "ba", "aab", "é", "a\303", "\251b"}));
  const Tokens choices = {'a', 'b', 0xC3, 0xA9, 258, 259, 260, 261, 262, 263};
  const Strings letters = {"a", "a", "b", "é"};
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    Tokens tokens(random() % 12);
    for (Token& token : tokens) token = choices[random() % choices.size()];
    Strings stops(random() % 3);
    for (std::string& stop : stops) {
      for (size_t count = 1 + random() % 5; count > 0; --count) stop += letters[random() % letters.size()];
    }

    const std::string whole = to_valid_utf8(tokenizer.decode(tokens));
    std::string met;
    size_t end = 0;
    while (met.empty() && end < whole.size()) {
      ++end;
      for (const std::string& stop : stops) {
        if (whole.substr(0, end).ends_with(stop) && stop.size() > met.size()) met = stop;
      }
    }

    TextStream stream(tokenizer, {.stop = stops});
    std::string text;
    for (const Token token : tokens) {
      const std::string increment = stream.push(token);
      ASSERT_EQ(increment, to_valid_utf8(increment));
      text += increment;
    }
    ASSERT_EQ(text + stream.finish(), whole.substr(0, end - met.size()));
    ASSERT_EQ(stream.stop_string(), met);
  }
}

}  // namespace
}  // namespace skerry
