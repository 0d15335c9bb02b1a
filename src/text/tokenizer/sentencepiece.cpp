// SentencePiece's BPE: spaces become marks, characters are merged, and those with no token are written as bytes.
#include <fmt/format.h>

#include <array>
#include <bit>
#include <bitset>
#include <cmath>

#include "files/file_checks.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/scheme.h"
#include "text/tokenizer/utf8.h"

namespace skerry::tokenization {
namespace {

namespace keys = tokenizer_keys;

// Which stretches of text between added tokens get a mark put before them. The legacy dialect marks them all while it
// normalizes. The others are Metaspace's, which comes later and does not double a mark that is there.
enum class Dialect { legacy, first, always, never };

Dialect read_dialect(const Metadata& metadata) {
  const std::optional<std::string> scheme = metadata.find<std::string>(keys::kPrependScheme);
  if (!scheme) return Dialect::legacy;
  if (scheme == "first") return Dialect::first;
  if (scheme == "always") return Dialect::always;
  require(scheme == "never", "{} should be first, always or never, but is {}", keys::kPrependScheme,
          in_quotes(*scheme));
  return Dialect::never;
}

// Integers that rise as the scores fall.
std::vector<uint32_t> read_ranks(const Metadata& metadata, int32_t count) {
  const auto scores = metadata.get<std::vector<float>>(keys::kScores);
  require(std::ssize(scores) == count, "{} has {} entries for {} tokens", keys::kScores, scores.size(), count);
  std::vector<uint32_t> ranks;
  ranks.reserve(count);
  for (const float score : scores) {
    require(!std::isnan(score), "{} gives token {} a score that is not a number", keys::kScores, ranks.size());
    const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0f : score);
    ranks.push_back(score < 0 ? bits : bits ^ 0x7FFFFFFF);
  }
  return ranks;
}

void append_replaced(std::string_view text, std::string_view from, std::string_view to, std::string& result) {
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  result += text;
}

std::string mark_spaces(std::string_view text, bool add_prefix) {
  std::string result(add_prefix ? kSpaceMark : "");
  append_replaced(text, " ", kSpaceMark, result);
  return result;
}

size_t byte_pair(std::string_view text, size_t second) {
  return static_cast<uint8_t>(text[second - 1]) * 256 + static_cast<uint8_t>(text[second]);
}

class SentencePiece : public Scheme {
 public:
  SentencePiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        dialect_(read_dialect(metadata)),
        adds_prefix_(
            dialect_ != Dialect::never &&
            metadata.find<bool>(keys::kAddSpacePrefix).value_or(metadata.get<std::string>(keys::kModel) != "gemma4")),
        unknown_(vocabulary.read_id(metadata, keys::kUnknown).value_or(vocabulary.find("<unk>"))) {
    // Scores can only approximate the order of a tokenizer.json's merges.
    if (const auto merges = metadata.strings(keys::kMerges); !merges.empty()) {
      merges_.emplace(merges, vocabulary);
    } else {
      ranks_ = read_ranks(metadata, vocabulary.size());
    }
    for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary.find(fmt::format("<0x{:02X}>", byte));
    for (Token token = 0; token < vocabulary.size(); ++token) {
      const std::string_view spelling = vocabulary.spelling(token);
      for (size_t i = 1; i < spelling.size(); ++i) joined_bytes_.set(byte_pair(spelling, i));
    }
  }

  std::string normalize(std::string_view text) const override {
    return dialect_ == Dialect::legacy ? mark_spaces(text, adds_prefix_) : std::string(text);
  }

  void encode(std::string_view text, bool at_start, std::vector<Token>& tokens) const override {
    if (dialect_ == Dialect::legacy) return encode_marked(text, tokens);
    const bool wants_prefix = adds_prefix_ && (at_start || dialect_ == Dialect::always);
    encode_marked(mark_spaces(text, wants_prefix && !text.starts_with(' ') && !text.starts_with(kSpaceMark)), tokens);
  }

  void append_bytes(Token token, std::string& bytes) const override {
    const std::string_view spelling = vocabulary_.spelling(token);
    const auto byte = spelling.starts_with("<0x") ? std::ranges::find(byte_tokens_, token) : byte_tokens_.end();
    if (byte != byte_tokens_.end()) {
      bytes += static_cast<char>(byte - byte_tokens_.begin());
    } else {
      append_replaced(spelling, kSpaceMark, " ", bytes);
    }
  }

  bool adds_space_prefix() const override { return adds_prefix_; }
  bool adds_bos() const override { return true; }

 private:
  Merge find_merge(std::string_view text, const Symbol& left, const Symbol& right) const {
    if (merges_) return merges_->find(left.token, right.token);
    const Token token = vocabulary_.find_text(text.substr(left.begin, right.end - left.begin));
    return token == kNoToken ? Merge{} : Merge{ranks_[token], token};
  }

  void encode_marked(std::string_view text, std::vector<Token>& tokens) const {
    const size_t start = tokens.size();
    const auto emit = [&](const Symbol& symbol) {
      if (symbol.token != kNoToken) return tokens.push_back(symbol.token);
      const std::string_view bytes = text.substr(symbol.begin, symbol.end - symbol.begin);
      if (std::ranges::all_of(bytes, [&](uint8_t byte) { return byte_tokens_[byte] != kNoToken; })) {
        for (const uint8_t byte : bytes) tokens.push_back(byte_tokens_[byte]);
      } else if (unknown_ != kNoToken && (tokens.size() == start || tokens.back() != unknown_)) {
        tokens.push_back(unknown_);  // once for a whole run
      }
    };
    WordMerger merger;
    for (uint32_t begin = 0; begin < text.size();) {
      const uint32_t end = begin + first_character(text.substr(begin)).size;
      merger.add({vocabulary_.find_text(text.substr(begin, end - begin)), begin, end});
      if (end == text.size() || !joined_bytes_[byte_pair(text, end)]) {
        merger.finish([&](const Symbol& left, const Symbol& right) { return find_merge(text, left, right); }, emit);
      }
      begin = end;
    }
  }

  const Vocabulary& vocabulary_;
  Dialect dialect_;
  bool adds_prefix_;
  Token unknown_;
  std::optional<MergeTable> merges_;
  std::vector<uint32_t> ranks_;  // by token, where there are no merges
  std::array<Token, 256> byte_tokens_{};
  // The pairs of bytes that are neighbours in some token. No merge crosses any other, so the text is cut there into
  // short words, although the scheme itself has none.
  std::bitset<256 * 256> joined_bytes_;
};

}  // namespace

std::unique_ptr<Scheme> make_sentencepiece(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<SentencePiece>(metadata, vocabulary);
}

}  // namespace skerry::tokenization
