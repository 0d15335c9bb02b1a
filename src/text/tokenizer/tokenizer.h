#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "files/metadata.h"

namespace skerry {

using Token = int32_t;

// Part of a prompt. What a template wrote is trusted; what a user wrote is not.
struct TextPiece {
  std::string text;
  bool trusted = false;
};

struct EncodeOptions {
  // Adds the BOS and EOS (CLS and SEP) that the model asks for. A text that begins with BOS gets no second one.
  bool add_special = false;
  // Reads the spelling of a control token as that token, and not as text.
  bool parse_control = false;
};

// Turns text into a model's tokens and back. Copies share one immutable vocabulary; every method is thread-safe.
class Tokenizer {
 public:
  // Reads GGUF's tokenizer.* keys and keeps no reference to them. A missing, unknown or damaged one is an Error.
  explicit Tokenizer(const Metadata& metadata);

  // Takes any bytes, valid UTF-8 or not.
  std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;

  // The tokens of the joined text, except that a control token is read only where it lies wholly in trusted pieces.
  // Nothing is added: a template writes its own BOS.
  std::vector<Token> encode(std::span<const TextPiece> pieces) const;

  // The bytes of a whole text, without the space that encode() put before it. They may be invalid UTF-8; TextStream
  // makes text that is fit to show.
  std::string decode(std::span<const Token> tokens, bool show_control = false) const;

  // What the token stands for in the middle of a text; for a control token, its spelling. An id outside the
  // vocabulary is an Error.
  std::string_view bytes(Token token) const;

  int32_t size() const;
  // The token that the file spells this way.
  std::optional<Token> find(std::string_view spelling) const;

  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  // Empty where the model has no such token.
  std::string_view bos_text() const;
  std::string_view eos_text() const;
  bool adds_bos() const;
  // Whether encode() puts a space before the text, as SentencePiece does.
  bool adds_space_prefix() const;

  // Whether the token structures a conversation. Markup that models write in answers, such as <think>, does not.
  bool is_control(Token token) const;
  bool is_end_of_generation(Token token) const;
  std::span<const Token> end_of_generation_tokens() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace skerry
