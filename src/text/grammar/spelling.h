// How values are written: as JSON, or in a model's own notation for a call's arguments.
#pragma once

#include "text/grammar/rules.h"
#include "text/json.h"

namespace skerry::grammar {

enum class Style {
  json,
  gemma,      // bare keys in alphabetical order, no spaces, and strings that are raw between two quote tokens
  arguments,  // an object as Qwen's <parameter=KEY> elements
  parameter,  // such an element's value and its end tag: a raw string, or else JSON
};

inline constexpr std::string_view kGemmaQuote = "<|\"|>",
                                  kParameterOpen = "<parameter=", kParameterClose = "</parameter>";

class Spelling {
 public:
  explicit Spelling(Rules& rules);

  Id space(Style style) const { return style == Style::gemma ? Rules::kEmpty : space_; }
  Id comma(Style style) const {
    return style == Style::arguments ? Rules::kEmpty : style == Style::gemma ? bare_comma_ : comma_;
  }

  Id character(Style style, const Characters& characters);
  Id any_character(Style style) const { return style == Style::json ? json_character_ : raw_character_; }
  Id string(Style style, Id characters);
  Id any_string(Style style);

  // With all that lies between a key and its value.
  Id key(Style style, std::string_view name);
  Id any_key(Style style);

  // Round members or items.
  Id enclosed(Style style, std::string_view brackets, Id inner);
  // Adds what must follow a value that is not a string.
  Id closed(Style style, Id value);
  Id constant(Style style, const Json& value);

 private:
  Rules& rules_;
  Id space_, comma_, bare_comma_, colon_, json_character_, raw_character_;
};

}  // namespace skerry::grammar
