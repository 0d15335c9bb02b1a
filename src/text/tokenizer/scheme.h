#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace skerry::tokenization {

// What differs between the families of tokenizers: how the text between added tokens becomes tokens, and back.
class Scheme {
 public:
  virtual ~Scheme() = default;

  virtual std::string normalize(std::string_view text) const = 0;
  // `text` is normalized and not empty. `at_start` says that nothing comes before it, not even an added token.
  virtual void encode(std::string_view text, bool at_start, std::vector<Token>& tokens) const = 0;
  // What a token that is not a control token stands for.
  virtual void append_bytes(Token token, std::string& bytes) const = 0;

  virtual bool adds_space_prefix() const = 0;
  // For files that do not say.
  virtual bool adds_bos() const = 0;
  virtual bool adds_eos() const { return false; }
};

// The vocabulary must outlive the result.
std::unique_ptr<Scheme> make_byte_level(const Metadata& metadata, const Vocabulary& vocabulary);
std::unique_ptr<Scheme> make_sentencepiece(const Metadata& metadata, const Vocabulary& vocabulary);
std::unique_ptr<Scheme> make_wordpiece(const Metadata& metadata, const Vocabulary& vocabulary);

}  // namespace skerry::tokenization
