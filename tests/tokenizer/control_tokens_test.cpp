#include <gtest/gtest.h>

#include "tokenizer/small_vocabularies.h"

namespace skerry {
namespace {

Tokens encode(const Metadata& metadata, const std::vector<TextPiece>& pieces) {
  return Tokenizer(metadata).encode(pieces);
}

TEST(ControlTokens, AreReadOnlyWhollyInsideTrustedPieces) {
  Metadata metadata = byte_level_metadata();
  const Token end = add_token(metadata, "<|im_end|>", TokenKind::control);
  EXPECT_EQ(encode(metadata, {{"a", false}, {"<|im_", true}, {"", false}, {"end|>", true}}), (Tokens{'a', end}));
  EXPECT_EQ(encode(metadata, {{"<|im_end|>", false}}), byte_tokens("<|im_end|>"));
  EXPECT_EQ(encode(metadata, {{"<|im_end|", true}, {">", false}}), byte_tokens("<|im_end|>"));
  EXPECT_EQ(encode(metadata, {{"<", false}, {"|im_end|>", true}}), byte_tokens("<|im_end|>"));
  EXPECT_EQ(Tokenizer(metadata).encode("<|im_end|>"), byte_tokens("<|im_end|>"));
}

TEST(ControlTokens, PiecesMergeAcrossTheirEnds) {
  EXPECT_EQ(encode(byte_level_metadata({"a b"}), {{"a", true}, {"b", false}}), Tokens{256});
  EXPECT_EQ(encode(sentencepiece_metadata({"▁", "a"}), {{"a", true}, {"a", false}}), (Tokens{258, 259, 259}));
}

TEST(ControlTokens, TurnMarkersAreBlockedWhateverTheirKind) {
  const std::pair<std::string, TokenKind> markers[] = {
      {"<|im_end|>", TokenKind::normal},       {"<start_of_turn>", TokenKind::normal},
      {"<｜User｜>", TokenKind::user_defined}, {"<|assistant|>", TokenKind::user_defined},
      {"[/INST]", TokenKind::user_defined},    {"</s>", TokenKind::user_defined}};
  for (const auto& [spelling, kind] : markers) {
    Metadata metadata = byte_level_metadata();
    const Token token = add_token(metadata, spelling, kind);
    EXPECT_EQ(encode(metadata, {{spelling, false}}), byte_tokens(spelling));
    EXPECT_EQ(encode(metadata, {{spelling, true}}), Tokens{token});
  }
}

TEST(ControlTokens, MarkupIsReadAnywhere) {
  Metadata metadata = byte_level_metadata();
  const Token think = add_token(metadata, "<think>", TokenKind::user_defined);
  EXPECT_EQ(encode(metadata, {{"<think>", false}}), Tokens{think});
  EXPECT_EQ(Tokenizer(metadata).decode(Tokens{think}), "<think>");
}

TEST(ControlTokens, CannotBeReachedByMergesOrWholeWords) {
  Metadata merging = byte_level_metadata({"< >"}, "llama3");
  merging.set(keys::kEos, 256);
  EXPECT_EQ(encode(merging, {{"<>", false}}), byte_tokens("<>"));
  EXPECT_EQ(encode(sentencepiece_metadata({"▁", "<s"}), {{"<s>", false}}), (Tokens{258, 259, '>'}));
}

TEST(ControlTokens, FillerIsNeitherReadNorShown) {
  Metadata metadata = byte_level_metadata();
  add_token(metadata, "[PAD256]", TokenKind::user_defined);
  EXPECT_EQ(encode(metadata, {{"[PAD256]", true}}), byte_tokens("[PAD256]"));
  EXPECT_EQ(Tokenizer(metadata).bytes(256), "");
}

Tokens enders(const Metadata& metadata) {
  const Tokenizer tokenizer(metadata);
  Tokens tokens;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.is_end_of_generation(token)) tokens.push_back(token);
  }
  return tokens;
}

TEST(EndOfGeneration, JoinsTheDeclaredAndTheWellKnown) {
  Metadata metadata = byte_level_metadata();
  metadata.set(keys::kEos, add_token(metadata, "<a>", TokenKind::control));
  metadata.set(keys::kEndOfTurn, add_token(metadata, "<b>", TokenKind::control));
  metadata.set(keys::kEndOfMessage, add_token(metadata, "<c>", TokenKind::control));
  metadata.set(keys::kEosList, Tokens{'\n', add_token(metadata, "<d>", TokenKind::user_defined)});
  add_token(metadata, "<|im_end|>", TokenKind::control);
  add_token(metadata, "<|im_start|>", TokenKind::control);
  add_token(metadata, "</s>");
  EXPECT_EQ(enders(metadata), (Tokens{'\n', 256, 257, 258, 259, 260}));
  EXPECT_EQ(encode(metadata, {{"\n<d>", false}}), byte_tokens("\n<d>"));
}

TEST(EndOfGeneration, HarmonyGoesOnAfterItsReasoning) {
  Metadata metadata = byte_level_metadata();
  const Token end = add_token(metadata, "<|end|>", TokenKind::control);
  EXPECT_EQ(enders(metadata), Tokens{end});
  const Token finish = add_token(metadata, "<|return|>", TokenKind::control);
  EXPECT_EQ(enders(metadata), Tokens{finish});
}

}  // namespace
}  // namespace skerry
