#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace skerry {

// utf8proc's decoder does not tell a cut-off character from an invalid one, nor how long either is.
Utf8Character first_multibyte_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xC2 || lead > 0xF4) return {.status = Utf8Character::invalid};
  const uint8_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> size);
  for (uint8_t i = 1; i < size; ++i) {
    if (i == text.size()) return {.size = i, .status = Utf8Character::cut_short};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < lowest || byte > highest) return {.size = i, .status = Utf8Character::invalid};
    code = code << 6 | (byte & 0x3F);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {.code = code, .size = size};
}

Utf8Character last_character(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(text.size(), 4); ++size) {
    const Utf8Character character = first_character(text.substr(text.size() - size));
    if (character.size == size && character.status != Utf8Character::invalid) return character;
  }
  return {.status = Utf8Character::invalid};
}

void append_utf8(char32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::string to_valid_utf8(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    append_utf8(character.code, result);
    text.remove_prefix(character.size);
  }
  return result;
}

}  // namespace skerry
