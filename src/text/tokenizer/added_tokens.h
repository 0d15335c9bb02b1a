#pragma once

#include <bitset>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace skerry::tokenization {

struct AddedToken {
  std::string spelling;
  Token token = kNoToken;
  bool is_control = false;
  bool strip_left = false;  // it swallows the white space on that side
  bool strip_right = false;
  bool single_word = false;  // it does not count inside a word
};

// Cuts text at the added tokens in it: the leftmost first, and of those that start there the longest.
class AddedTokens {
 public:
  // Text, and the token after it. Either may be missing.
  struct Part {
    std::string_view text;
    Token token = kNoToken;
  };
  // Whether a control token may be read at these bytes of the text.
  using ControlFilter = std::function<bool(size_t begin, size_t end)>;

  explicit AddedTokens(std::vector<AddedToken> tokens = {});

  std::vector<Part> split(std::string_view text, const ControlFilter& allows_control) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t begin, const ControlFilter& allows_control) const;

  std::vector<AddedToken> tokens_;  // sorted by spelling
  std::bitset<256> first_bytes_;
};

}  // namespace skerry::tokenization
