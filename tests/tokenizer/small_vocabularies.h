// Vocabularies small enough that a test can work out the right tokens by hand.
#pragma once

#include <string>
#include <vector>

#include "files/tokenizer_keys.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/utf8.h"

namespace skerry {

namespace keys = tokenizer_keys;
using Tokens = std::vector<Token>;
using Strings = std::vector<std::string>;

inline Token add_token(Metadata& metadata, const std::string& spelling, TokenKind kind = TokenKind::normal) {
  Strings spellings(metadata.strings(keys::kTokens).begin(), metadata.strings(keys::kTokens).end());
  auto kinds = metadata.find<std::vector<int64_t>>(keys::kKinds).value_or(std::vector<int64_t>());
  spellings.push_back(spelling);
  kinds.push_back(static_cast<int64_t>(kind));
  metadata.set(keys::kTokens, spellings);
  metadata.set(keys::kKinds, kinds);
  return static_cast<Token>(spellings.size() - 1);
}

// Token N is byte N, and the merges' results follow.
inline Metadata byte_level_metadata(const Strings& merges = {}, const std::string& pre_tokenizer = "gpt-2") {
  Strings spellings(256);
  char32_t substitute = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    append_utf8(byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173 ? substitute++ : byte, spellings[byte]);
  }
  for (const std::string& merge : merges) std::erase(spellings.emplace_back(merge), ' ');
  Metadata metadata;
  metadata.set(keys::kModel, std::string("gpt2"));
  metadata.set(keys::kPreTokenizer, pre_tokenizer);
  metadata.set(keys::kKinds, std::vector<int32_t>(spellings.size(), 1));
  metadata.set(keys::kTokens, spellings);
  metadata.set(keys::kMerges, merges);
  return metadata;
}

// Token N is byte N, then come <s> and </s>, and from 258 on the pieces, best first.
inline Metadata sentencepiece_metadata(const Strings& pieces) {
  Strings spellings;
  const char* digits = "0123456789ABCDEF";
  spellings.reserve(256);
  for (int byte = 0; byte < 256; ++byte)
    spellings.push_back({'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'});
  Metadata metadata;
  metadata.set(keys::kModel, std::string("llama"));
  metadata.set(keys::kTokens, spellings);
  metadata.set(keys::kKinds, std::vector<int32_t>(256, static_cast<int32_t>(TokenKind::byte)));
  add_token(metadata, "<s>", TokenKind::control);
  add_token(metadata, "</s>", TokenKind::control);
  for (const std::string& piece : pieces) add_token(metadata, piece);
  std::vector<float> scores(258 + pieces.size());
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = -static_cast<float>(i);
  metadata.set(keys::kScores, scores);
  return metadata;
}

inline Tokens byte_tokens(std::string_view text) {
  Tokens tokens;
  for (const uint8_t byte : text) tokens.push_back(byte);
  return tokens;
}

}  // namespace skerry
