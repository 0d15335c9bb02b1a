#include "cli/text_file.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "cli/command.h"
#include "files/file_checks.h"
#include "text/tokenizer/utf8.h"

namespace skerry::cli {
namespace {

constexpr size_t kMaxTextBytes = size_t{64} << 20;
constexpr size_t kMaxBytes = size_t{512} << 20;  // as a tokenizer takes

std::string read_bytes(const std::string& path, size_t most) {
  const auto close = [](FILE* file) {
    if (file != stdin) std::fclose(file);
  };
  const std::unique_ptr<FILE, decltype(close)> file(path == "-" ? stdin : std::fopen(path.c_str(), "rb"));
  std::string bytes;
  for (std::array<char, 1 << 16> block; file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0;) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (bytes.size() > most) fail("{}: the text is longer than the limit of {} MiB", shown_path(path), most >> 20);
  }
  if (!file || std::ferror(file.get()) != 0) {
    const char* reason = std::strerror(errno);
    fail("{}: cannot be read: {}", shown_path(path), reason);
  }
  bytes.erase(0, bytes.size() - without_byte_order_mark(bytes).size());
  return bytes;
}

}  // namespace

std::string shown_path(const std::string& path) { return path == "-" ? "standard input" : path; }

std::string read_saved_bytes(const std::string& path) { return read_bytes(path, kMaxBytes); }

std::string read_saved_text(const std::string& path) {
  const std::string saved = read_bytes(path, kMaxTextBytes);
  std::string text;
  int line = 1;
  for (std::string_view rest = saved; !rest.empty();) {
    const Utf8Character character = first_character(rest);
    // A zero byte is valid, but it is the sign of UTF-16.
    if (character.status != Utf8Character::valid || character.code == 0) {
      fail("{}: line {} is not UTF-8; save the text as UTF-8", shown_path(path), line);
    }
    const bool ends_line = character.code == '\n' || character.code == '\r';
    line += ends_line ? 1 : 0;
    text += ends_line ? "\n" : rest.substr(0, character.size);
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : character.size);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

void read_option_file(const std::string& option, const std::optional<std::string>& file,
                      std::optional<std::string>& text) {
  if (!file) return;
  require_usage(!text, "give " + option + " or " + option + "-file, not both");
  text = read_saved_text(*file);
  require(!text->empty(), "{} is empty", shown_path(*file));
}

}  // namespace skerry::cli
