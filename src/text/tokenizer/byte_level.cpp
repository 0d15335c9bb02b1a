// GPT-2's scheme: patterns cut the text into words, and each word's bytes are merged.
#include <array>

#include "base/error.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/scheme.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"
#include "text/tokenizer/word_splitter.h"

namespace skerry::tokenization {
namespace {

namespace keys = tokenizer_keys;

// Spellings show a printable Latin-1 byte as itself, and the others as the characters from U+0100 on.
struct Alphabet {
  Alphabet() {
    bytes.fill(-1);
    char32_t substitute = 0x100;
    for (int16_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const char32_t code = printable ? byte : substitute++;
      append_utf8(code, spellings[byte]);
      bytes[code] = byte;
    }
  }

  std::array<std::string, 256> spellings;
  std::array<int16_t, 512> bytes{};  // by character; -1 for those that stand for no byte
};

const PreTokenizer& read_pre_tokenizer(const Metadata& metadata) {
  require(metadata.contains(keys::kPreTokenizer),
          "the key {} is missing, so the pre-tokenizer is unknown; convert the model again from its safetensors",
          keys::kPreTokenizer);
  return find_pre_tokenizer(metadata.get<std::string>(keys::kPreTokenizer));
}

class ByteLevel : public Scheme {
 public:
  ByteLevel(const Metadata& metadata, const Vocabulary& vocabulary, const PreTokenizer& pre_tokenizer)
      : vocabulary_(vocabulary),
        merges_(metadata.strings(keys::kMerges), vocabulary),
        splitter_(pre_tokenizer),
        nfc_(metadata.find<bool>(keys::kNfc).value_or(pre_tokenizer.nfc)),
        ignore_merges_(metadata.find<bool>(keys::kIgnoreMerges).value_or(pre_tokenizer.ignore_merges)),
        adds_bos_(pre_tokenizer.adds_bos) {
    require(metadata.contains(keys::kMerges), "the key {} is missing", keys::kMerges);
    for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary.find_text(alphabet_.spellings[byte]);
  }

  std::string normalize(std::string_view text) const override { return nfc_ ? to_nfc(text) : std::string(text); }

  void encode(std::string_view text, bool /*at_start*/, std::vector<Token>& tokens) const override {
    WordMerger merger;
    std::string spelling;
    splitter_.split(text, [&](std::string_view word) {
      if (ignore_merges_) {
        spelling.clear();
        for (const uint8_t byte : word) spelling += alphabet_.spellings[byte];
        const Token token = vocabulary_.find(spelling);
        if (token != kNoToken && vocabulary_.kind(token) == TokenKind::normal) return tokens.push_back(token);
      }
      for (const uint8_t byte : word) {
        // Some vocabularies lack the bytes that their training text did, and their own tokenizers skip those.
        if (byte_tokens_[byte] != kNoToken) merger.add({.token = byte_tokens_[byte]});
      }
      merger.finish([&](const Symbol& left, const Symbol& right) { return merges_.find(left.token, right.token); },
                    [&](const Symbol& symbol) { tokens.push_back(symbol.token); });
    });
  }

  void append_bytes(Token token, std::string& bytes) const override {
    const size_t start = bytes.size();
    const bool is_added = vocabulary_.is_added(token);
    for (std::string_view rest = vocabulary_.spelling(token); !rest.empty();) {
      const Utf8Character character = first_character(rest);
      if (is_added || character.code >= alphabet_.bytes.size() || alphabet_.bytes[character.code] < 0) {
        bytes.replace(start, std::string::npos, vocabulary_.spelling(token));  // it is spelled as plain text
        return;
      }
      bytes += static_cast<char>(alphabet_.bytes[character.code]);
      rest.remove_prefix(character.size);
    }
  }

  bool adds_space_prefix() const override { return false; }
  bool adds_bos() const override { return adds_bos_; }

 private:
  const Vocabulary& vocabulary_;
  Alphabet alphabet_;
  std::array<Token, 256> byte_tokens_{};
  MergeTable merges_;
  WordSplitter splitter_;
  bool nfc_;
  bool ignore_merges_;
  bool adds_bos_;
};

}  // namespace

std::unique_ptr<Scheme> make_byte_level(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<ByteLevel>(metadata, vocabulary, read_pre_tokenizer(metadata));
}

}  // namespace skerry::tokenization
