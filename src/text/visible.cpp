#include "text/visible.h"

#include "text/tokenizer/utf8.h"

namespace skerry {

std::string with_visible_controls(std::string_view text) {
  constexpr char32_t kFirstControlPicture = 0x2400;
  std::string visible;
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    text.remove_prefix(character.size);
    char32_t code = character.code;
    if (code == '\r') continue;
    if (code < ' ' && code != '\n' && code != '\t') code += kFirstControlPicture;
    if (code >= 0x7f && code <= 0x9f) code = kReplacementCharacter;
    append_utf8(code, visible);
  }
  return visible;
}

}  // namespace skerry
