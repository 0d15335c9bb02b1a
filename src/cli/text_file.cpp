#include "cli/text_file.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "base/error.h"
#include "files/file_checks.h"
#include "text/tokenizer/utf8.h"

namespace skerry::cli {
namespace {

constexpr size_t kMaxBytes = size_t{64} << 20;

std::string read_text(std::istream& in) {
  std::string saved;
  for (std::array<char, 1 << 16> block; in.read(block.data(), block.size()).gcount() > 0;) {
    saved.append(block.data(), in.gcount());
    require(saved.size() <= kMaxBytes, "the text is longer than the limit of {} MiB", kMaxBytes >> 20);
  }
  std::string text;
  int line = 1;
  for (std::string_view rest = without_byte_order_mark(saved); !rest.empty();) {
    const Utf8Character character = first_character(rest);
    // A zero byte is valid, but it is the sign of UTF-16.
    require(character.status == Utf8Character::valid && character.code != 0,
            "line {} is not UTF-8; save the text as UTF-8", line);
    if (character.code == '\n') ++line;
    if (!rest.starts_with("\r\n")) text += rest.substr(0, character.size);
    rest.remove_prefix(character.size);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace

std::string read_saved_text(const std::string& path) {
  if (path == "-") return naming_file("standard input", [] { return read_text(std::cin); });
  std::ifstream file(path, std::ios::binary);
  require(file && !std::filesystem::is_directory(path), "{}: cannot be read as a file", path);
  return naming_file(path, [&] { return read_text(file); });
}

}  // namespace skerry::cli
