#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/text.h"

// Python's operations on strings, keeping origins.
namespace skerry::jinja {

enum class Side { left, right, both };
enum class Case { lower, upper, capitalized, title, words };

bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_printable(char32_t code);
// Whether the text has cased letters, and all of them are of this case: lower or upper.
bool has_case(const Text& text, Case wanted);

// Offsets are in bytes; npos if there is no match.
size_t find_bytes(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last_bytes(std::string_view text, std::string_view needle);

// Without the given characters, or without white space if there are none.
std::string_view stripped(std::string_view text, Side side, const Text* characters = nullptr);
Text strip(const Text& text, Side side, const Text* characters = nullptr);

// Cuts from one side, at most `limit` times unless that is negative; at runs of white space if there is no separator.
std::vector<Text> split(const Text& text, const Text* separator, int64_t limit, Side from);
std::vector<Text> split_lines(const Text& text, bool keep_ends);

Text replace(const Text& text, const Text& from, const Text& to, int64_t limit);
// `title` is Python's rule for where a word starts, and `words` is that of Jinja's filter.
Text change_case(const Text& text, Case wanted);
// Adds `fill` on a side until the text is `width` characters long.
Text pad(const Text& text, int64_t width, Side side, const Text& fill = Text(" "));
Text escape_html(const Text& text);

}  // namespace skerry::jinja
