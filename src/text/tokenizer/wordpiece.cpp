// BERT's scheme: each word is matched greedily from its start. GGUF spells a token that begins a word with a mark
// before it, and the others without their "##".
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/scheme.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace skerry::tokenization {
namespace {

namespace keys = tokenizer_keys;

// A longer word is unknown.
constexpr size_t kMaxWordCharacters = 100;

bool is_marked(std::string_view spelling) { return spelling.starts_with(kSpaceMark) && spelling != kSpaceMark; }

// Each of these is a word of its own.
bool is_ideograph(char32_t code) {
  constexpr std::pair<char32_t, char32_t> kRanges[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                                       {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                                       {0x2F800, 0x2FA1F}};
  return code >= kRanges[0].first &&
         std::ranges::any_of(kRanges, [code](auto range) { return code >= range.first && code <= range.second; });
}

std::u32string clean(std::string_view text) {
  std::u32string result;
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    text.remove_prefix(character.size);
    const char32_t code = character.code;
    if (code == kReplacementCharacter || (is_invisible(code) && code != '\t' && code != '\n' && code != '\r')) continue;
    if (is_ideograph(code)) {
      result += {U' ', code, U' '};
    } else {
      result += is_white_space(code) ? U' ' : code;
    }
  }
  return result;
}

// The bytes and characters of the word that begins the text. A punctuation mark is a word of its own.
std::pair<size_t, size_t> measure_word(std::string_view text) {
  size_t size = 0;
  size_t characters = 0;
  for (; size < text.size() && text[size] != ' '; ++characters) {
    const Utf8Character character = first_character(text.substr(size));
    if (is_punctuation(character.code)) {
      if (size == 0) return {character.size, 1};
      break;
    }
    size += character.size;
  }
  return {size, characters};
}

class WordPiece : public Scheme {
 public:
  WordPiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        lowercase_(metadata.find<bool>(keys::kLowercase).value_or(true)),
        strip_accents_(metadata.find<bool>(keys::kStripAccents).value_or(lowercase_)),
        unknown_(vocabulary.read_id(metadata, keys::kUnknown).value_or(vocabulary.find("[UNK]"))) {
    require(unknown_ != kNoToken, "the key {} is missing, and WordPiece needs it", keys::kUnknown);
    for (Token token = 0; token < vocabulary.size(); ++token) {
      longest_spelling_ = std::max(longest_spelling_, vocabulary.spelling(token).size());
    }
  }

  std::string normalize(std::string_view text) const override {
    const auto is_printable_ascii = [](char byte) { return byte >= ' ' && byte <= '~'; };
    std::string result;
    result.reserve(text.size());
    for (auto done = text.begin(); done != text.end();) {
      // Most text needs no look-up in Unicode's tables.
      for (; done != text.end() && is_printable_ascii(*done); ++done) {
        result += lowercase_ && *done >= 'A' && *done <= 'Z' ? static_cast<char>(*done - 'A' + 'a') : *done;
      }
      const auto end = std::find_if(done, text.end(), is_printable_ascii);
      std::u32string characters = clean({done, end});
      if (strip_accents_) characters = strip_accents(characters);
      for (const char32_t code : characters) (lowercase_ ? append_lowercase : append_utf8)(code, result);
      done = end;
    }
    return result;
  }

  void encode(std::string_view text, bool /*at_start*/, std::vector<Token>& tokens) const override {
    std::string word;
    while (!text.empty()) {
      if (text[0] == ' ') {
        text.remove_prefix(1);
        continue;
      }
      const auto [size, characters] = measure_word(text);
      const size_t start = tokens.size();
      if (characters > kMaxWordCharacters || !encode_word(word.assign(kSpaceMark).append(text, 0, size), tokens)) {
        tokens.resize(start);
        tokens.push_back(unknown_);
      }
      text.remove_prefix(size);
    }
  }

  void append_bytes(Token token, std::string& bytes) const override {
    const std::string_view spelling = vocabulary_.spelling(token);
    if (is_marked(spelling) || vocabulary_.is_added(token)) bytes += ' ';
    bytes += spelling.substr(is_marked(spelling) ? kSpaceMark.size() : 0);
  }

  bool adds_space_prefix() const override { return true; }
  bool adds_bos() const override { return true; }
  bool adds_eos() const override { return true; }

 private:
  Token find_piece(std::string_view piece, bool begins_word) const {
    // A mark that the text itself holds must not pass for the start of a word.
    if (begins_word != is_marked(piece)) return kNoToken;
    const Token token = vocabulary_.find_text(piece);
    return token == kNoToken || (!begins_word && vocabulary_.is_added(token)) ? kNoToken : token;
  }

  // `word` begins with the mark. False if some part of it has no token.
  bool encode_word(std::string_view word, std::vector<Token>& tokens) const {
    for (bool begins_word = true; !word.empty(); begins_word = false) {
      size_t size = std::min(word.size(), longest_spelling_);
      Token token = kNoToken;
      for (; size > 0; --size) {
        token = find_piece(word.substr(0, size), begins_word);
        if (token != kNoToken) break;
      }
      if (size == 0) return false;
      tokens.push_back(token);
      word.remove_prefix(size);
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  bool lowercase_;
  bool strip_accents_;
  Token unknown_;
  size_t longest_spelling_ = 0;
};

}  // namespace

std::unique_ptr<Scheme> make_wordpiece(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(metadata, vocabulary);
}

}  // namespace skerry::tokenization
