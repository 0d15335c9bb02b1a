#include "text/tokenizer/vocabulary.h"

#include <functional>

#include "base/error.h"

namespace skerry::tokenization {
namespace {

namespace keys = tokenizer_keys;

uint32_t hash_of(std::string_view spelling) { return static_cast<uint32_t>(std::hash<std::string_view>{}(spelling)); }

// Older files give the filler that pads a vocabulary a kind that would let text spell it.
bool is_filler(std::string_view spelling, Token token) {
  return spelling.starts_with("[PAD") && spelling.substr(4) == std::to_string(token) + "]";
}

std::vector<TokenKind> read_kinds(const Metadata& metadata, size_t count) {
  std::vector<TokenKind> kinds(count, TokenKind::normal);
  const auto values = metadata.find<std::vector<int64_t>>(keys::kKinds);
  if (!values) return kinds;
  require(values->size() == count, "{} has {} entries for {} tokens", keys::kKinds, values->size(), count);
  for (size_t token = 0; token < count; ++token) {
    const int64_t value = (*values)[token];
    require(value >= 0 && value <= static_cast<int>(TokenKind::byte), "{} gives token {} the unknown type {}",
            keys::kKinds, token, value);
    if (value != 0) kinds[token] = static_cast<TokenKind>(value);
  }
  return kinds;
}

}  // namespace

auto Vocabulary::spelled(std::string_view spelling, uint32_t hash) const {
  return [=, this](const Slot& slot) { return slot.hash == hash && spellings_[slot.token] == spelling; };
}

Vocabulary::Vocabulary(const Metadata& metadata) {
  const std::span<const std::string> spellings = metadata.strings(keys::kTokens);
  require(!spellings.empty() && std::ssize(spellings) <= kMaxVocabularySize,
          "{} should have 1 to {} tokens, but has {}", keys::kTokens, kMaxVocabularySize, spellings.size());
  kinds_ = read_kinds(metadata, spellings.size());
  spellings_.offsets.reserve(spellings.size() + 1);
  for (const std::string& spelling : spellings) {
    spellings_.text += spelling;
    spellings_.close();
  }
  index_ = FlatTable<Slot>(spellings.size());
  // Backwards, so that the first of two tokens with one spelling is the one found.
  for (Token token = size() - 1; token >= 0; --token) {
    const std::string_view text = spelling(token);
    if (text.empty() || is_filler(text, token)) kinds_[token] = TokenKind::unused;
    const uint32_t hash = hash_of(text);
    index_.put(hash, spelled(text, hash), {hash, token});
  }
}

Token Vocabulary::find(std::string_view spelling) const {
  const uint32_t hash = hash_of(spelling);
  return index_.locate(hash, spelled(spelling, hash)).token;
}

void Vocabulary::find_all(std::span<const std::string_view> spellings, std::span<Token> tokens) const {
  std::vector<uint32_t> hashes(spellings.size());
  for (size_t i = 0; i < spellings.size(); ++i) index_.prefetch(hashes[i] = hash_of(spellings[i]));
  for (size_t i = 0; i < spellings.size(); ++i) {
    tokens[i] = index_.locate(hashes[i], [&](const Slot& slot) { return slot.hash == hashes[i]; }).token;
    if (tokens[i] != kNoToken) __builtin_prefetch(spelling(tokens[i]).data());
  }
  for (size_t i = 0; i < spellings.size(); ++i) {
    if (tokens[i] != kNoToken && spelling(tokens[i]) != spellings[i]) tokens[i] = find(spellings[i]);
  }
}

Token Vocabulary::find_text(std::string_view spelling) const {
  const Token token = find(spelling);
  const bool is_text =
      token != kNoToken && (kind(token) == TokenKind::normal || kind(token) == TokenKind::user_defined);
  return is_text ? token : kNoToken;
}

Token Vocabulary::checked(int64_t id, std::string_view key) const {
  require(id >= 0 && id < size(), "{} names token {}, but the vocabulary has {} tokens", key, id, size());
  return static_cast<Token>(id);
}

std::optional<Token> Vocabulary::read_id(const Metadata& metadata, std::string_view key) const {
  const std::optional<int64_t> id = metadata.find<int64_t>(key);
  return id ? std::optional(checked(*id, key)) : std::nullopt;
}

std::vector<Token> Vocabulary::read_ids(const Metadata& metadata, std::string_view key) const {
  std::vector<Token> tokens;
  if (const auto ids = metadata.find<std::vector<int64_t>>(key)) {
    for (const int64_t id : *ids) tokens.push_back(checked(id, key));
  }
  return tokens;
}

}  // namespace skerry::tokenization
