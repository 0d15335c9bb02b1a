#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/mman.h>

#include <functional>
#include <random>

#include "base/error.h"
#include "files/pre_tokenizers.h"
#include "tokenizer/small_vocabularies.h"

namespace skerry {
namespace {

std::string repeated(std::string_view unit, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += unit;
  return text;
}

void run_on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  const auto call = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, call, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Encode, MergesByRankAndThenFromTheLeft) {
  const Tokenizer tokenizer(byte_level_metadata({"b c", "a b", "a a"}));
  EXPECT_EQ(tokenizer.encode("abc"), (Tokens{'a', 256}));
  EXPECT_EQ(tokenizer.encode("aaa"), (Tokens{258, 'a'}));
  EXPECT_EQ(tokenizer.encode(""), Tokens{});
}

TEST(Encode, TakesNfcAndWholeWordsFromThePreTokenizersName) {
  const auto encode = [](const std::string& name, std::string_view text) {
    Metadata metadata = byte_level_metadata({}, name);
    add_token(metadata, "word");
    return Tokenizer(metadata).encode(text);
  };
  EXPECT_EQ(encode("llama3", "word"), Tokens{256});
  EXPECT_EQ(encode("qwen2", "word"), byte_tokens("word"));
  EXPECT_EQ(encode("qwen2", "e\u0301"), byte_tokens("\u00E9"));
  EXPECT_EQ(encode("llama3", "e\u0301"), byte_tokens("e\u0301"));
}

TEST(Encode, MergesTheBytesOfACutCharacter) {
  EXPECT_EQ(Tokenizer(byte_level_metadata({"æ Ń"})).encode("a\xE6\xAD"), (Tokens{'a', 256}));
  EXPECT_EQ(Tokenizer(sentencepiece_metadata({"▁"})).encode("\xE6\xAD"), (Tokens{258, 0xE6, 0xAD}));
}

TEST(Encode, AnyBytesComeBackUnchanged) {
  std::vector<Tokenizer> tokenizers = {Tokenizer(sentencepiece_metadata({"▁", "a", "▁a", "▁▁"}))};
  for (const PreTokenizer& entry : pre_tokenizers()) {
    tokenizers.emplace_back(byte_level_metadata({"Ġ a", "æ Ń"}, std::string(entry.names[0])));
  }
  std::mt19937 random(1);
  const std::string_view alphabet("a1 \t\r\n'.\0\x80\xAD\xBF\xC0\xC3\xE6\xED\xF4\xFF", 18);
  for (int round = 0; round < 500; ++round) {
    std::string text(random() % 24, ' ');
    for (char& byte : text) byte = alphabet[random() % alphabet.size()];
    for (const Tokenizer& tokenizer : tokenizers) ASSERT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
  }
}

// Quadratic work on these would take hours, and recursion would overflow the stack.
TEST(Encode, TakesVeryLongRunsOnASmallStack) {
  constexpr int kCopies = 131072;
  run_on_small_stack([] {
    for (const PreTokenizer& entry : pre_tokenizers()) {
      const Tokenizer tokenizer(byte_level_metadata({"a a", "Ġ Ġ", ". ."}, std::string(entry.names[0])));
      EXPECT_EQ(tokenizer.encode(repeated("a", kCopies)), Tokens(kCopies / 2, 256));
      for (const char* unit : {"A", " ", ".", "\n", "7", "中", "\xFF"}) {
        const std::string text = repeated(unit, kCopies) + "1";
        EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text)) == text) << entry.names[0] << " " << unit;
      }
    }
    const Tokenizer sentencepiece(sentencepiece_metadata({"▁▁", "▁"}));
    EXPECT_EQ(sentencepiece.encode(repeated(" ", kCopies - 1)), Tokens(kCopies / 2, 258));
    const Tokenizer composing(byte_level_metadata({}, "qwen2"));
    EXPECT_EQ(composing.encode(repeated("\u0301\u0316", kCopies)),
              byte_tokens(repeated("\u0316", kCopies) + repeated("\u0301", kCopies)));
  });
}

TEST(Encode, RefusesATextPastItsLimitUnread) {
  constexpr size_t kSize = (size_t{512} << 20) + 1;
  void* unreadable = mmap(nullptr, kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(unreadable, MAP_FAILED);
  EXPECT_THROW(Tokenizer(byte_level_metadata()).encode({static_cast<const char*>(unreadable), kSize}), Error);
  munmap(unreadable, kSize);
}

TEST(Encode, AddsOneBosWhenAsked) {
  const Tokenizer tokenizer(sentencepiece_metadata({"▁a", "▁", "a"}));
  EXPECT_EQ(tokenizer.bos_text(), "<s>");
  EXPECT_EQ(tokenizer.encode("a"), Tokens{258});
  EXPECT_EQ(tokenizer.encode("a", {.add_special = true}), (Tokens{256, 258}));
  EXPECT_EQ(tokenizer.encode("<s>a", {.add_special = true, .parse_control = true}), (Tokens{256, 258}));
  EXPECT_EQ(tokenizer.decode(Tokens{256, 258, 258, 257}), "a a");
  EXPECT_EQ(tokenizer.decode(Tokens{256, 258, 257}, true), "<s> a</s>");
}

TEST(Decode, ReadsAnAddedTokenAsItsSchemeSpellsIt) {
  Metadata byte_level = byte_level_metadata();
  const Token word = add_token(byte_level, "für", TokenKind::user_defined);
  EXPECT_EQ(Tokenizer(byte_level).bytes(word), "für");
  Metadata sentencepiece = sentencepiece_metadata({});
  const Token spaces = add_token(sentencepiece, "▁▁", TokenKind::user_defined);
  sentencepiece.set(keys::kScores, std::vector<float>(spaces + 1));
  EXPECT_EQ(Tokenizer(sentencepiece).bytes(spaces), "  ");
}

TEST(Encode, WordPieceFramesAndJoinsWords) {
  Metadata metadata;
  metadata.set(keys::kModel, std::string("bert"));
  for (const char* spelling : {"[UNK]", "[CLS]", "[SEP]"}) add_token(metadata, spelling, TokenKind::control);
  for (const char* spelling : {"▁un", "do", "▁do"}) add_token(metadata, spelling);
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(tokenizer.encode("Úndo\xFF do dox un▁do", {.add_special = true}), (Tokens{1, 3, 4, 5, 0, 0, 2}));
  EXPECT_EQ(tokenizer.decode(Tokens{1, 3, 4, 5, 2}), "undo do");
  EXPECT_EQ(tokenizer.encode(repeated("do", 131072)), Tokens{0});
}

}  // namespace
}  // namespace skerry
