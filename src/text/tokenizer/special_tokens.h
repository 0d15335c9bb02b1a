#pragma once

#include <optional>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace skerry::tokenization {

// The tokens that have a role. For WordPiece, BOS and EOS are CLS and SEP.
struct SpecialTokens {
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::vector<Token> end_of_generation;  // sorted
};

// Also makes a control token of each that opens or closes a turn, since files often give those another kind.
SpecialTokens settle_special_tokens(const Metadata& metadata, Vocabulary& vocabulary);

}  // namespace skerry::tokenization
