// Character classes and normal forms, as the `tokenizers` package defines them.
#pragma once

#include <string>
#include <string_view>

namespace skerry::tokenization {

bool is_white_space(char32_t code);
bool is_word_character(char32_t code);
// Unicode's punctuation, and ASCII's symbols too.
bool is_punctuation(char32_t code);
// A control, format or private-use character.
bool is_invisible(char32_t code);

// Invalid bytes stay as they are.
std::string to_nfc(std::string_view text);

// Decomposes the text and drops its non-spacing marks.
std::u32string strip_accents(std::u32string_view text);

void append_lowercase(char32_t code, std::string& text);

}  // namespace skerry::tokenization
