#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "text/tokenizer/utf8.h"

namespace skerry::tokenization {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

bool in_category(char32_t code, utf8proc_category_t category) { return in_categories(code, category, category); }

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own NFD takes quadratic time to order a long run of marks.
Codes to_nfd(std::u32string_view text) {
  Codes codes;
  for (const char32_t code : text) {
    std::array<utf8proc_int32_t, 4> parts{};  // no canonical decomposition is longer
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(),
                                               UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  for (auto end = codes.begin(); end != codes.end();) {
    const auto marks = std::find_if(end, codes.end(), combining_class);
    end = std::find_if_not(marks, codes.end(), combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
  }
  return codes;
}

void append_nfc(std::string_view text, std::string& result) {
  std::u32string characters;
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    characters += character.code;
    text.remove_prefix(character.size);
  }
  Codes codes = to_nfd(characters);
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  for (const utf8proc_int32_t code : codes) append_utf8(code, result);
}

}  // namespace

bool is_white_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(char32_t code) {
  const bool is_joiner = code == 0x200C || code == 0x200D;
  return is_joiner || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         in_category(code, UTF8PROC_CATEGORY_PC);
}

bool is_punctuation(char32_t code) {
  if (code >= 0x80) return in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
  return (code >= '!' && code <= '/') || (code >= ':' && code <= '@') || (code >= '[' && code <= '`') ||
         (code >= '{' && code <= '~');
}

bool is_invisible(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO); }

std::string to_nfc(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for_each_utf8_run(text, [&](std::string_view run, bool is_valid) {
    if (!is_valid) {
      result += run;
      return;
    }
    // Of ASCII, only a character just before other text can change.
    for (auto done = run.begin(); done != run.end();) {
      auto first = std::find_if_not(done, run.end(), is_ascii);
      const auto last = std::find_if(first, run.end(), is_ascii);
      if (first != done) --first;
      result.append(done, first);
      append_nfc({first, last}, result);
      done = last;
    }
  });
  return result;
}

std::u32string strip_accents(std::u32string_view text) {
  std::u32string result;
  for (const char32_t code : to_nfd(text)) {
    if (!in_category(code, UTF8PROC_CATEGORY_MN)) result += code;
  }
  return result;
}

void append_lowercase(char32_t code, std::string& text) {
  append_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)), text);
  if (code == U'\u0130') text += "\u0307";  // the one letter whose lower case is two characters
}

}  // namespace skerry::tokenization
