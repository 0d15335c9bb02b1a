#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "tokenizer/small_vocabularies.h"

namespace skerry {
namespace {

void expect_refusal(const Metadata& metadata, std::string_view words) {
  try {
    const Tokenizer tokenizer(metadata);
    ADD_FAILURE() << "no error about " << words;
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
  }
}

Metadata with(Metadata metadata, const char* key, Metadata::Value value) {
  metadata.set(key, std::move(value));
  return metadata;
}

TEST(DamagedVocabulary, UnknownKindsAreRefusedByName) {
  expect_refusal(with(byte_level_metadata(), keys::kModel, std::string("rwkv")), "\"rwkv\"");
  expect_refusal(byte_level_metadata({}, "qwen9"), "\"qwen9\"");
  expect_refusal(with(sentencepiece_metadata({}), keys::kPrependScheme, std::string("last")), "\"last\"");
}

TEST(DamagedVocabulary, MissingKeysAreNamed) {
  for (const char* key : {keys::kModel, keys::kPreTokenizer, keys::kTokens, keys::kMerges}) {
    Metadata metadata = byte_level_metadata();
    metadata.erase(key);
    expect_refusal(metadata, key);
  }
}

TEST(DamagedVocabulary, IdsMustBeInRange) {
  for (const int64_t id : {int64_t{-1}, int64_t{256}, int64_t{1} << 32}) {
    for (const char* key : {keys::kBos, keys::kEos, keys::kEndOfTurn}) {
      expect_refusal(with(byte_level_metadata(), key, id), key);
    }
    for (const char* key : {keys::kEosList, keys::kStripLeft}) {
      expect_refusal(with(byte_level_metadata(), key, std::vector{id}), key);
    }
  }
  const Tokenizer tokenizer(byte_level_metadata());
  EXPECT_THROW(tokenizer.bytes(256), Error);
  EXPECT_THROW(tokenizer.decode(Tokens{-1}), Error);
}

TEST(DamagedVocabulary, ArraysMustFitTheTokens) {
  expect_refusal(with(byte_level_metadata(), keys::kKinds, Tokens(255, 1)), "255 entries for 256 tokens");
  expect_refusal(with(byte_level_metadata(), keys::kKinds, Tokens(256, 7)), "unknown type 7");
  expect_refusal(with(byte_level_metadata(), keys::kTokens, Tokens(256, 1)), "array of strings");
  expect_refusal(with(sentencepiece_metadata({}), keys::kScores, std::vector<float>(3)), "3 entries for 258 tokens");
  expect_refusal(with(sentencepiece_metadata({}), keys::kScores, std::vector<float>(258, NAN)), "not a number");
}

TEST(DamagedVocabulary, MergesMustJoinTokensIntoAToken) {
  expect_refusal(with(byte_level_metadata(), keys::kMerges, Strings{""}), "merge 0 should be two tokens");
  expect_refusal(with(byte_level_metadata(), keys::kMerges, Strings{"a bc"}), "needs \"bc\"");
  expect_refusal(with(byte_level_metadata(), keys::kMerges, Strings{"a b"}), "needs \"ab\"");
}

TEST(DamagedVocabulary, AnAddedTokenHasALimit) {
  Metadata metadata = byte_level_metadata();
  add_token(metadata, std::string(1025, 'a'), TokenKind::user_defined);
  expect_refusal(metadata, "1025 bytes");
}

TEST(DamagedVocabulary, TheTokensHaveALimit) {
  Metadata metadata = byte_level_metadata();
  metadata.set(keys::kTokens, Strings((1 << 22) + 1));
  expect_refusal(metadata, "1 to 4194304 tokens");
}

}  // namespace
}  // namespace skerry
