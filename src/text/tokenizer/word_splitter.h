#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "files/pre_tokenizers.h"

namespace skerry::tokenization {

// Runs a pre-tokenizer's patterns.
class WordSplitter {
 public:
  using Visit = std::function<void(std::string_view word)>;

  explicit WordSplitter(const PreTokenizer& pre_tokenizer);
  ~WordSplitter();

  // A run of bytes that are not UTF-8 is a word of its own.
  void split(std::string_view text, const Visit& visit) const;

 private:
  struct Pattern;
  class Search;

  std::vector<Pattern> patterns_;
};

}  // namespace skerry::tokenization
