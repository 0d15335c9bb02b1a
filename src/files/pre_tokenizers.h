// The published ways of cutting text into words for byte-level BPE. A GGUF file gives only the name of one, and
// tokenizer.json only its patterns.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace skerry {

struct PreTokenizer {
  std::vector<std::string_view> names;  // the first is the one that we write
  // Each in turn cuts every piece at both ends of its matches. They are spelled as in tokenizer.json.
  std::vector<std::string_view> patterns;
  // Further ones, which see single bytes, as Latin-1, and so may cut inside a character.
  std::vector<std::string_view> byte_patterns;
  bool nfc = false;
  bool ignore_merges = false;  // a word that is in the vocabulary is one token, whatever the merges would make of it
  bool adds_bos = false;       // for files that do not say
};

std::span<const PreTokenizer> pre_tokenizers();

// An unknown name is an Error.
const PreTokenizer& find_pre_tokenizer(std::string_view name);

// The patterns that tokenizer.json's ByteLevel, Digits and Punctuation steps stand for.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDigitPattern = R"(\p{N})";
constexpr std::string_view kDigitRunPattern = R"(\p{N}+)";
constexpr std::string_view kPunctuationRunPattern = R"([\p{P}!-/:-@\[-`{-~]+)";

}  // namespace skerry
