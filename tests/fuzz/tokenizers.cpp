// A text, for each scheme and pre-tokenizer. The harnesses of model files vary the vocabulary.
#include <algorithm>

#include "files/pre_tokenizers.h"
#include "fuzz/harness.h"
#include "text/text_stream.h"
#include "tokenizer/small_vocabularies.h"

namespace skerry::fuzz {
namespace {

struct Subject {
  Tokenizer tokenizer;
  bool keeps_bytes;
};

Subject subject_of(Metadata metadata, bool keeps_bytes) {
  add_token(metadata, "<|end|>", TokenKind::control);
  const Token word = add_token(metadata, "<think>", TokenKind::user_defined);
  if (!keeps_bytes) {
    for (const char* key : {keys::kStripLeft, keys::kStripRight, keys::kSingleWord, keys::kNormalized}) {
      metadata.set(key, Tokens{word});
    }
  }
  metadata.set(keys::kScores, std::vector<float>(word + 1));
  return {Tokenizer(metadata), keeps_bytes};
}

std::vector<Subject> all_subjects() {
  std::vector<Subject> subjects;
  for (const PreTokenizer& entry : pre_tokenizers()) {
    const Strings merges{"a a", "aa a", "a b", "Ġ Ġ", "Ġ a", "1 1", "ä ¸"};
    subjects.push_back(subject_of(byte_level_metadata(merges, std::string(entry.names[0])), !entry.nfc));
  }
  Metadata pieces = sentencepiece_metadata({"▁", "a", "b", "aa", "ab", "▁a", "▁▁", "中"});
  subjects.push_back(subject_of(pieces, false));
  pieces.set(keys::kMerges, Strings{"a a", "▁ a", "a b", "▁ ▁"});
  for (const char* scheme : {"first", "always", "never"}) {
    pieces.set(keys::kPrependScheme, std::string(scheme));
    subjects.push_back(subject_of(pieces, false));
  }
  pieces.set(keys::kModel, std::string("bert"));
  add_token(pieces, "[UNK]");
  for (const bool lowercase : {false, true}) {
    pieces.set(keys::kLowercase, lowercase);
    subjects.push_back(subject_of(pieces, false));
  }
  return subjects;
}

}  // namespace

void exercise(std::string_view input) {
  static const std::vector<Subject> subjects = all_subjects();
  const Subject& subject = subjects[take_choice(input, subjects.size())];
  const Tokenizer& tokenizer = subject.tokenizer;
  const std::string stop = to_valid_utf8(take_part(input));
  try {
    const Tokens tokens = tokenizer.encode(input);
    check(std::ranges::none_of(tokens, [&](Token token) { return tokenizer.is_control(token); }), "text stays text");
    check(!subject.keeps_bytes || tokenizer.decode(tokenizer.encode(input, {.parse_control = true}), true) == input,
          "the bytes come back");
    TextStream stream(tokenizer, {.stop = {stop}, .starts_text = true});
    std::string streamed;
    for (const Token token : tokens) streamed += stream.push(token);
    const std::string whole = to_valid_utf8(tokenizer.decode(tokens));
    check(streamed + stream.finish() == (stop.empty() ? whole : whole.substr(0, whole.find(stop))),
          "the stream joins to the text");
  } catch (const Error& error) {
    check(false, error.what());
  }
}

}  // namespace skerry::fuzz
