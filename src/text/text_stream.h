#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace skerry {

struct TextStreamOptions {
  // The text ends before the first of these to be completed, or at a hidden control token that spells one.
  std::vector<std::string> stop;
  // Whether the tokens begin a text, as a chat answer does, so that the space SentencePiece puts first is dropped.
  // Leave it false when they continue a prompt.
  bool starts_text = false;
  bool show_control = false;
  std::vector<Token> shown;  // control tokens that show even so
};

// Turns generated tokens into increments of valid UTF-8. Joined, the increments are the same text however it was cut
// into tokens: the tokens' bytes, with U+FFFD for each invalid sequence, up to the first stop string.
class TextStream {
 public:
  explicit TextStream(const Tokenizer& tokenizer, const TextStreamOptions& options = {});

  // The text that this token settles. Part of a character, or of a possible stop string, is held back.
  std::string push(Token token);
  // What was still held back. Call it once, after the last token.
  std::string finish();

  // Whether a stop string has been met. Nothing more comes out after that.
  bool stopped() const { return stopped_by_.has_value(); }
  // The stop string that was met, or an empty one.
  std::string_view stop_string() const;

 private:
  // One stop string's Knuth-Morris-Pratt automaton, so that a byte costs the same however long the string is.
  struct StopMatcher {
    explicit StopMatcher(std::string stop);
    size_t advance(size_t length, char byte) const;

    std::string text;
    std::vector<size_t> borders;
    size_t matched = 0;
  };

  std::string pass_hidden(std::string_view spelling);
  std::string release(std::string_view text);

  Tokenizer tokenizer_;
  std::vector<StopMatcher> stops_;
  bool drop_space_;
  bool show_control_;
  std::vector<Token> shown_;
  std::string partial_character_;
  std::string held_;
  std::optional<size_t> stopped_by_;
};

}  // namespace skerry
