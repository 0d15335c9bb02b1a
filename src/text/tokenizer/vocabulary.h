#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "files/metadata.h"
#include "files/tokenizer_keys.h"
#include "text/tokenizer/flat_table.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry::tokenization {

constexpr Token kNoToken = -1;

// One string for each token, end to end.
struct TokenStrings {
  std::string_view operator[](Token token) const {
    return {text.data() + offsets[token], offsets[token + 1] - offsets[token]};
  }
  // Makes what has been appended to `text` the next token's string.
  void close() { offsets.push_back(text.size()); }

  std::string text;
  std::vector<size_t> offsets = {0};
};

// The tokens as the file spells them, and their kinds.
class Vocabulary {
 public:
  explicit Vocabulary(const Metadata& metadata);

  int32_t size() const { return static_cast<int32_t>(kinds_.size()); }
  std::string_view spelling(Token token) const { return spellings_[token]; }
  TokenKind kind(Token token) const { return kinds_[token]; }
  bool is_control(Token token) const { return kind(token) == TokenKind::control || kind(token) == TokenKind::unknown; }
  // Whether it is found in the text by its spelling, before the text is cut into words.
  bool is_added(Token token) const { return is_control(token) || kind(token) == TokenKind::user_defined; }
  void make_control(Token token) { kinds_[token] = TokenKind::control; }

  // Both give kNoToken if there is none. Ordinary text must use the second, which never gives a control token.
  Token find(std::string_view spelling) const;
  Token find_text(std::string_view spelling) const;

  // The same as find() for each, but several times faster, since their cache misses overlap.
  void find_all(std::span<const std::string_view> spellings, std::span<Token> tokens) const;

  // The tokens that a key names, if it is there. An id outside the vocabulary is an Error.
  std::optional<Token> read_id(const Metadata& metadata, std::string_view key) const;
  std::vector<Token> read_ids(const Metadata& metadata, std::string_view key) const;

 private:
  struct Slot {
    bool empty() const { return token == kNoToken; }

    uint32_t hash = 0;
    Token token = kNoToken;
  };

  auto spelled(std::string_view spelling, uint32_t hash) const;
  Token checked(int64_t id, std::string_view key) const;

  TokenStrings spellings_;
  std::vector<TokenKind> kinds_;
  FlatTable<Slot> index_;
};

}  // namespace skerry::tokenization
