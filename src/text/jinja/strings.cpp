#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace skerry::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t kCostOfSearchedByte = 8;

int32_t signed_code(char32_t code) { return static_cast<int32_t>(code); }
utf8proc_category_t category(char32_t code) { return utf8proc_category(signed_code(code)); }
bool is_cased(char32_t code) { return is_lower(code) || is_upper(code); }

// Some capitals are several letters, such as SS for ß: those that case folding gives.
std::string upper_case(char32_t code, bool title) {
  int32_t letters[4] = {signed_code(code)};
  int boundary = 0;
  const auto count = is_lower(code) ? utf8proc_decompose_char(letters[0], letters, 4, UTF8PROC_CASEFOLD, &boundary) : 1;
  if (!title) {
    std::string result;
    for (int32_t letter : std::span(letters, count)) result += to_utf8(utf8proc_toupper(letter));
    return result;
  }
  std::string result = to_utf8(utf8proc_totitle(letters[0]));
  for (int32_t letter : std::span(letters + 1, count - 1)) result += to_utf8(letter);
  return result;
}

std::string lower_case(char32_t code, bool ends_word) {
  if (code == U'İ') return "i\u0307";
  if (code == U'Σ' && ends_word) return "ς";
  return to_utf8(utf8proc_tolower(signed_code(code)));
}

// Takes from one side of the text the characters that pass a test.
template <class Test>
std::string_view drop_while(std::string_view text, Side side, Test test) {
  while (!text.empty()) {
    const Character edge = side == Side::left ? first_character(text) : last_character(text);
    spend_bytes(64);
    if (!test(edge)) break;
    side == Side::left ? text.remove_prefix(edge.bytes.size()) : text.remove_suffix(edge.bytes.size());
  }
  return text;
}

// `view` must lie within the text.
Text part_at(const Text& text, std::string_view view) {
  const size_t begin = view.data() - text.view().data();
  return text.part(begin, begin + view.size());
}

// Removes the field at one side of `rest`, with its separator. False if it was the last.
bool cut_field(std::string_view& rest, std::string_view& field, const Text* separator, Side from) {
  const std::string_view all = field = rest;
  size_t begin = 0;
  size_t end = 0;
  if (separator != nullptr) {
    begin = from == Side::left ? find_bytes(all, separator->view()) : find_last_bytes(all, separator->view());
    if (begin == npos) return false;
    end = begin + separator->size();
  } else {
    const size_t left = drop_while(all, from, [](const Character& c) { return !is_space(c.code); }).size();
    begin = end = from == Side::left ? all.size() - left : left;
  }
  field = all.substr(0, begin);
  rest = all.substr(end);
  if (from == Side::right) std::swap(field, rest);
  return true;
}

}  // namespace

bool is_space(char32_t code) {
  return (code >= 9 && code <= 13) || (code >= 28 && code <= 32) || code == 0x85 ||
         (code > 0x85 && category(code) >= UTF8PROC_CATEGORY_ZS && category(code) <= UTF8PROC_CATEGORY_ZP);
}
bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}
bool is_digit(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }
bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }
bool is_printable(char32_t code) {
  return code == ' ' || (category(code) != UTF8PROC_CATEGORY_CN && category(code) < UTF8PROC_CATEGORY_ZS);
}

bool has_case(const Text& text, Case wanted) {
  bool lower = false;
  bool upper = false;
  text.for_each_character([&](const Character& character) {
    lower |= is_lower(character.code);
    upper |= is_upper(character.code);
  });
  return lower != upper && lower == (wanted == Case::lower);
}

size_t find_bytes(std::string_view text, std::string_view needle, size_t from) {
  if (from > text.size()) return npos;
  if (needle.empty()) return from;
  // Unlike string_view::find, memmem is not quadratic on repetitive text.
  const void* match = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  const size_t at = match == nullptr ? npos : static_cast<const char*>(match) - text.data();
  spend_bytes((std::min(at, text.size()) - from + needle.size()) * kCostOfSearchedByte);
  return at;
}

size_t find_last_bytes(std::string_view text, std::string_view needle) {
  for (; text.size() >= needle.size(); text.remove_suffix(1)) {
    const bool possible = needle.empty() || text.back() == needle.back();
    spend_bytes(4 * kCostOfSearchedByte + (possible ? needle.size() : 0));
    if (possible && text.ends_with(needle)) return text.size() - needle.size();
  }
  return npos;
}

std::string_view stripped(std::string_view text, Side side, const Text* characters) {
  const auto unwanted = [&](const Character& character) {
    return characters != nullptr ? find_bytes(characters->view(), character.bytes) != npos : is_space(character.code);
  };
  if (side != Side::right) text = drop_while(text, Side::left, unwanted);
  if (side != Side::left) text = drop_while(text, Side::right, unwanted);
  return text;
}

Text strip(const Text& text, Side side, const Text* characters) {
  return part_at(text, stripped(text.view(), side, characters));
}

std::vector<Text> split(const Text& text, const Text* separator, int64_t limit, Side from) {
  require(separator == nullptr || !separator->empty(), "a string cannot be split at an empty separator");
  std::vector<Text> fields;
  Reservation reservation;
  std::string_view rest = text.view();
  for (bool more = true; more;) {
    if (separator == nullptr) {
      rest = stripped(rest, from);
      if (rest.empty()) break;
    }
    std::string_view field = rest;
    more = std::ssize(fields) != limit && cut_field(rest, field, separator, from);
    reservation.grow(2 * sizeof(Text));
    fields.push_back(part_at(text, field));
  }
  if (from == Side::right) std::ranges::reverse(fields);
  return fields;
}

std::vector<Text> split_lines(const Text& text, bool keep_ends) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  std::vector<Text> lines;
  Reservation reservation;
  for (std::string_view rest = text.view(); !rest.empty();) {
    const auto tail = drop_while(rest, Side::left, [&](const Character& c) { return kBreaks.find(c.code) == npos; });
    const size_t length = rest.size() - tail.size();
    const size_t end = tail.empty() ? 0 : tail.starts_with("\r\n") ? 2 : first_character(tail).bytes.size();
    reservation.grow(2 * sizeof(Text));
    lines.push_back(part_at(text, rest.substr(0, keep_ends ? length + end : length)));
    rest.remove_prefix(length + end);
  }
  return lines;
}

Text replace(const Text& text, const Text& from, const Text& to, int64_t limit) {
  Text result;
  size_t copied = 0;
  size_t search = 0;
  for (int64_t count = 0; count != limit; ++count) {
    const size_t match = find_bytes(text.view(), from.view(), search);
    if (match == npos) break;
    spend_steps(1);
    result.append(text, copied, match);
    result.append(to);
    search = copied = match + from.size();
    // The empty string matches between characters.
    if (from.empty()) search += match < text.size() ? first_character(text.view().substr(match)).bytes.size() : 1;
  }
  result.append(text, copied);
  return result;
}

Text change_case(const Text& text, Case wanted) {
  Text result;
  char32_t previous = ' ';
  std::string_view rest = text.view();
  text.for_each_character([&](const Character& character) {
    spend_steps(1);
    const bool first = rest.size() == text.size();
    rest.remove_prefix(character.bytes.size());
    const bool after_gap = is_space(previous) || std::u32string_view(U"-({[<").find(previous) != npos;
    const bool title = (wanted == Case::capitalized && first) || (wanted == Case::title && !is_cased(previous));
    if (!is_letter(character.code)) {
      result.append(character.bytes, character.origin);
    } else if (title || wanted == Case::upper || (wanted == Case::words && after_gap)) {
      result.append(upper_case(character.code, title), character.origin);
    } else {
      const bool ends_word = is_cased(previous) && (rest.empty() || !is_cased(first_character(rest).code));
      result.append(lower_case(character.code, ends_word), character.origin);
    }
    previous = character.code;
  });
  return result;
}

Text pad(const Text& text, int64_t width, Side side, const Text& fill) {
  int64_t missing = std::max<int64_t>(width, 0);
  text.for_each_character([&](const Character&) { --missing; });
  if (missing <= 0) return text;
  const int64_t left = side == Side::both ? missing / 2 + (missing & width & 1) : side == Side::left ? missing : 0;
  Text result;
  result.append_repeated(fill, left);
  result.append(text);
  result.append_repeated(fill, missing - left);
  return result;
}

Text escape_html(const Text& text) {
  constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  Text result;
  text.for_each_character([&](const Character& character) {
    const size_t index = std::u32string_view(U"&<>'\"").find(character.code);
    result.append(index == npos ? character.bytes : kEntities[index], character.origin);
  });
  return result;
}

}  // namespace skerry::jinja
