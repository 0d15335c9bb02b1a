#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "files/file_checks.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/scheme.h"
#include "text/tokenizer/special_tokens.h"
#include "text/tokenizer/vocabulary.h"

namespace skerry {

using namespace tokenization;

namespace {

namespace keys = tokenizer_keys;

// Positions in a word have 31 bits, and normalizing can make a text three times as long.
constexpr size_t kMaxTextSize = size_t{1} << 29;

auto find_scheme(const Metadata& metadata) {
  require(metadata.contains(keys::kModel), "the model has no tokenizer: the key {} is missing", keys::kModel);
  const auto name = metadata.get<std::string>(keys::kModel);
  if (name == "gpt2") return make_byte_level;
  if (name == "llama" || name == "gemma4") return make_sentencepiece;
  require(name == "bert", "the tokenizer {} is not supported; {} should be gpt2, llama, gemma4 or bert",
          in_quotes(name), keys::kModel);
  return make_wordpiece;
}

}  // namespace

struct Tokenizer::Parts {
  Parts(const Metadata& metadata, decltype(&make_byte_level) make_scheme)
      : vocabulary(metadata),
        special(settle_special_tokens(metadata, vocabulary)),
        scheme(make_scheme(metadata, vocabulary)),
        adds_bos(special.bos && metadata.find<bool>(keys::kAddBos).value_or(scheme->adds_bos())) {
    // A scheme that closes its texts does so with SEP, which has a key of its own.
    const char* add_eos_key = scheme->adds_eos() ? keys::kAddSeparator : keys::kAddEos;
    adds_eos = special.eos && metadata.find<bool>(add_eos_key).value_or(scheme->adds_eos());
    // Gemma 4 needs its BOS, although its first files say otherwise.
    if (special.bos && metadata.get<std::string>(keys::kModel) == "gemma4") adds_bos = true;
    collect_added_tokens(metadata);
    collect_bytes();
  }

  void collect_added_tokens(const Metadata& metadata) {
    const auto listed_under = [&](const char* key) {
      std::vector<bool> listed(vocabulary.size());
      for (const Token token : vocabulary.read_ids(metadata, key)) listed[token] = true;
      return listed;
    };
    const std::vector<bool> strip_left = listed_under(keys::kStripLeft);
    const std::vector<bool> strip_right = listed_under(keys::kStripRight);
    const std::vector<bool> single_word = listed_under(keys::kSingleWord);
    const std::vector<bool> normalized = listed_under(keys::kNormalized);
    std::vector<AddedToken> in_raw_text;
    std::vector<AddedToken> in_normalized_text;
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (!vocabulary.is_added(token)) continue;
      const std::string_view spelling = vocabulary.spelling(token);
      // Whether a control token is trusted is known only in the text as it was given.
      const bool late = normalized[token] && !vocabulary.is_control(token);
      (late ? in_normalized_text : in_raw_text)
          .push_back({.spelling = late ? scheme->normalize(spelling) : std::string(spelling),
                      .token = token,
                      .is_control = vocabulary.is_control(token),
                      .strip_left = strip_left[token],
                      .strip_right = strip_right[token],
                      .single_word = single_word[token]});
    }
    raw_added = AddedTokens(std::move(in_raw_text));
    normalized_added = AddedTokens(std::move(in_normalized_text));
  }

  void collect_bytes() {
    bytes.offsets.reserve(vocabulary.size() + 1);
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (vocabulary.is_control(token)) {
        bytes.text += vocabulary.spelling(token);
      } else if (vocabulary.kind(token) != TokenKind::unused) {
        scheme->append_bytes(token, bytes.text);
      }
      bytes.close();
    }
  }

  std::vector<Token> encode(std::string_view text, const AddedTokens::ControlFilter& allows_control) const {
    require(text.size() <= kMaxTextSize, "the text has {} bytes, and the limit is {}", text.size(), kMaxTextSize);
    std::vector<Token> tokens;
    for (const AddedTokens::Part& outer : raw_added.split(text, allows_control)) {
      const std::string normalized = outer.text.empty() ? "" : scheme->normalize(outer.text);
      for (const AddedTokens::Part& inner : normalized_added.split(normalized, allows_control)) {
        if (!inner.text.empty()) scheme->encode(inner.text, tokens.empty(), tokens);
        if (inner.token != kNoToken) tokens.push_back(inner.token);
      }
      if (outer.token != kNoToken) tokens.push_back(outer.token);
    }
    return tokens;
  }

  Token checked(Token token) const {
    require(token >= 0 && token < vocabulary.size(), "there is no token {} in a vocabulary of {}", token,
            vocabulary.size());
    return token;
  }

  Vocabulary vocabulary;
  SpecialTokens special;
  std::unique_ptr<Scheme> scheme;
  bool adds_bos;
  bool adds_eos;
  AddedTokens raw_added;
  AddedTokens normalized_added;
  TokenStrings bytes;
};

Tokenizer::Tokenizer(const Metadata& metadata) : parts_(std::make_shared<Parts>(metadata, find_scheme(metadata))) {}

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  std::vector<Token> tokens = parts_->encode(text, [&](size_t, size_t) { return options.parse_control; });
  if (!options.add_special) return tokens;
  if (adds_bos() && (tokens.empty() || tokens.front() != bos())) tokens.insert(tokens.begin(), *bos());
  if (parts_->adds_eos) tokens.push_back(*eos());
  return tokens;
}

std::vector<Token> Tokenizer::encode(std::span<const TextPiece> pieces) const {
  std::string text;
  std::vector<bool> trusted;
  for (const TextPiece& piece : pieces) {
    text += piece.text;
    trusted.resize(text.size(), piece.trusted);
  }
  return parts_->encode(text, [&](size_t begin, size_t end) {
    return std::all_of(trusted.begin() + begin, trusted.begin() + end, std::identity{});
  });
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool show_control) const {
  std::string text;
  for (const Token token : tokens) {
    if (show_control || !is_control(token)) text += bytes(token);
  }
  if (adds_space_prefix() && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

std::string_view Tokenizer::bytes(Token token) const { return parts_->bytes[parts_->checked(token)]; }

int32_t Tokenizer::size() const { return parts_->vocabulary.size(); }

std::optional<Token> Tokenizer::find(std::string_view spelling) const {
  const Token token = parts_->vocabulary.find(spelling);
  return token == kNoToken ? std::nullopt : std::optional(token);
}

std::optional<Token> Tokenizer::bos() const { return parts_->special.bos; }
std::optional<Token> Tokenizer::eos() const { return parts_->special.eos; }
std::string_view Tokenizer::bos_text() const { return bos() ? bytes(*bos()) : ""; }
std::string_view Tokenizer::eos_text() const { return eos() ? bytes(*eos()) : ""; }
bool Tokenizer::adds_bos() const { return parts_->adds_bos; }
bool Tokenizer::adds_space_prefix() const { return parts_->scheme->adds_space_prefix(); }

bool Tokenizer::is_control(Token token) const { return parts_->vocabulary.is_control(parts_->checked(token)); }

bool Tokenizer::is_end_of_generation(Token token) const {
  return std::ranges::binary_search(end_of_generation_tokens(), token);
}

std::span<const Token> Tokenizer::end_of_generation_tokens() const { return parts_->special.end_of_generation; }

}  // namespace skerry
