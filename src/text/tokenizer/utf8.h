#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace skerry {

constexpr char32_t kReplacementCharacter = 0xFFFD;

inline bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

struct Utf8Character {
  enum Status : uint8_t { valid, invalid, cut_short };

  char32_t code = kReplacementCharacter;
  uint8_t size = 1;  // of a faulty one: the bytes that Unicode says one U+FFFD replaces
  Status status = valid;
};

Utf8Character first_multibyte_character(std::string_view text);

// `text` must not be empty.
inline Utf8Character first_character(std::string_view text) {
  return is_ascii(text[0]) ? Utf8Character{.code = static_cast<char32_t>(text[0])} : first_multibyte_character(text);
}

// `text` must not be empty.
Utf8Character last_character(std::string_view text);

void append_utf8(char32_t code, std::string& text);

// Calls visit(run, is_valid) for each longest run of valid characters, or of bytes that are none.
template <class Visit>
void for_each_utf8_run(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const bool is_valid = first_character(text).status == Utf8Character::valid;
    size_t size = 0;
    while (size < text.size()) {
      const Utf8Character character = first_character(text.substr(size));
      if ((character.status == Utf8Character::valid) != is_valid) break;
      size += character.size;
    }
    visit(text.substr(0, size), is_valid);
    text.remove_prefix(size);
  }
}

// Puts U+FFFD for each faulty sequence.
std::string to_valid_utf8(std::string_view text);

}  // namespace skerry
