#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace skerry::jinja {

struct Lexeme {
  enum class Type { text, print_begin, print_end, block_begin, block_end, name, string, integer, real, symbol, end };

  Type type;
  std::string text;  // with escapes resolved and white space trimmed
  int line;
};

// Splits a template as Jinja2 does with trim_blocks and lstrip_blocks. The last lexeme has the type `end`.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace skerry::jinja
