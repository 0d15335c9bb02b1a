#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/strings.h"

namespace skerry::jinja {
namespace {

using Type = Lexeme::Type;
constexpr size_t npos = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789_";

// Every line ending becomes \n, and a final one is dropped.
std::string normalize_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

bool starts_with_digit(std::string_view text) { return !text.empty() && text[0] >= '0' && text[0] <= '9'; }

// Removes `prefix` if the text starts with it.
bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Removes the end of a tag, such as "%}", with the white space that it swallows.
bool skip_tag_end(std::string_view& text, std::string_view end, bool trims_newline) {
  std::string_view rest = text;
  const bool strips = skip(rest, "-");
  const bool keeps = !strips && trims_newline && skip(rest, "+");
  if (!skip(rest, end)) return false;
  if (strips) rest = stripped(rest, Side::left);
  if (!strips && !keeps && trims_newline) skip(rest, "\n");
  text = rest;
  return true;
}

// Removes a whole tag that holds one word, such as {% raw %}.
bool skip_word_tag(std::string_view& text, std::string_view word, bool trims_newline) {
  std::string_view rest = text;
  if (!skip(rest, "{%-") && !skip(rest, "{%+") && !skip(rest, "{%")) return false;
  rest = stripped(rest, Side::left);
  if (!skip(rest, word)) return false;
  rest = stripped(rest, Side::left);
  if (!skip_tag_end(rest, "%}", trims_newline)) return false;
  text = rest;
  return true;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> run() {
    while (read_text(find_tag()), !rest_.empty()) {
      if (skip_word_tag(rest_, "raw", false)) {
        read_raw();
        continue;
      }
      const char kind = take(2).back();
      if (!skip(rest_, "-")) skip(rest_, "+");
      kind == '#' ? skip_comment() : read_tag(kind == '%');
    }
    emit(Type::end, {});
    return std::move(lexemes_);
  }

 private:
  size_t find_tag() const {
    for (size_t at = rest_.find('{'); at != npos && at + 1 < rest_.size(); at = rest_.find('{', at + 1)) {
      if (std::string_view("{%#").find(rest_[at + 1]) != npos) return at;
    }
    return rest_.size();
  }

  // Reads the text up to a tag, less the white space that the tag swallows.
  void read_text(size_t size) {
    const bool starts_line = offset() == 0 || source_[offset() - 1] == '\n';
    std::string_view text = take(size);
    const std::string_view sign = rest_.empty() ? "+" : rest_.substr(2, 1);
    if (sign == "-") {
      text = stripped(text, Side::right);
    } else if (sign != "+" && !rest_.starts_with("{{")) {
      const size_t last_line = text.rfind('\n') + 1;
      const bool is_indent = (last_line > 0 || starts_line) && stripped(text.substr(last_line), Side::left).empty();
      if (is_indent) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(Type::text, text);
  }

  void read_raw() {
    for (size_t at = rest_.find("{%"); at != npos; at = rest_.find("{%", at + 1)) {
      std::string_view after = rest_.substr(at);
      if (!skip_word_tag(after, "endraw", true)) continue;
      read_text(at);
      rest_ = after;
      return;
    }
    reject("a raw block has no end");
  }

  void skip_comment() {
    while (!skip_tag_end(rest_, "#}", true)) {
      if (rest_.empty()) reject("a comment has no end");
      take(1);
    }
  }

  void read_tag(bool is_block) {
    emit(is_block ? Type::block_begin : Type::print_begin, {});
    // In {{ {'a': {}} }} the tag's end counts only where no bracket is open.
    for (int open = 0;;) {
      rest_ = stripped(rest_, Side::left);
      if (open <= 0 && skip_tag_end(rest_, is_block ? "%}" : "}}", is_block)) break;
      if (rest_.empty()) reject("a tag has no end");
      if (std::string_view("([{").find(rest_[0]) != npos) ++open;
      if (std::string_view(")]}").find(rest_[0]) != npos) --open;
      read_lexeme();
    }
    emit(is_block ? Type::block_end : Type::print_end, {});
  }

  void read_lexeme() {
    if (starts_with_digit(rest_)) return read_number();
    if (rest_[0] == '\'' || rest_[0] == '"') return read_string();
    size_t size = 0;
    while (size < rest_.size()) {
      const Character character = first_character(rest_.substr(size));
      if (!is_letter(character.code) && !is_digit(character.code) && character.code != '_') break;
      size += character.bytes.size();
    }
    if (size > 0) return emit(Type::name, take(size));
    for (std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (skip(rest_, symbol)) return emit(Type::symbol, symbol);
    }
    emit(Type::symbol, take(first_character(rest_).bytes.size()));
  }

  void read_number() {
    const auto digits_end = [&](size_t from) { return std::min(rest_.find_first_not_of(kDigits, from), rest_.size()); };
    const bool prefixed = rest_.size() > 1 && rest_[0] == '0' && std::string_view("bBoOxX").find(rest_[1]) != npos;
    if (prefixed) return emit(Type::integer, take(rest_.find_first_not_of("0123456789_abcdefABCDEF", 2)));
    const size_t whole = digits_end(0);
    size_t end = whole;
    // After a dot, as in items.0.1, a number is an index.
    if (source_[offset() - 1] != '.') {
      if (std::string_view tail = rest_.substr(end); skip(tail, ".") && starts_with_digit(tail))
        end = digits_end(end + 1);
      if (std::string_view tail = rest_.substr(end); skip(tail, "e") || skip(tail, "E")) {
        if (!skip(tail, "-")) skip(tail, "+");
        if (starts_with_digit(tail)) end = digits_end(rest_.size() - tail.size());
      }
    }
    emit(end == whole ? Type::integer : Type::real, take(end));
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string value;
    while (!skip(rest_, quote)) {
      if (rest_.empty()) reject("a string has no end");
      value += skip(rest_, "\\") ? read_escape() : take(1);
    }
    emit(Type::string, value);
  }

  std::string read_escape() {
    if (rest_.empty() || skip(rest_, "\n")) return {};
    if (const size_t simple = std::string_view("\\'\"abfnrtv").find(rest_[0]); simple != npos) {
      take(1);
      return {"\\'\"\a\b\f\n\r\t\v"[simple]};
    }
    const size_t hex_digits = skip(rest_, "x") ? 2 : skip(rest_, "u") ? 4 : skip(rest_, "U") ? 8 : 0;
    const std::string_view digits = rest_.substr(0, hex_digits != 0 ? hex_digits : 3);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, hex_digits != 0 ? 16 : 8).ptr;
    const size_t size = end - digits.data();
    if (size < hex_digits || code > 0x10ffff) reject("a string has a malformed escape");
    take(size);
    return size == 0 ? "\\" : to_utf8(code);
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  size_t offset() const { return source_.size() - rest_.size(); }

  int line() {
    line_ += static_cast<int>(std::ranges::count(source_.substr(counted_, offset() - counted_), '\n'));
    counted_ = offset();
    return line_;
  }

  void emit(Type type, std::string_view text) {
    reservation_.grow(kBytesPerLexeme);
    lexemes_.push_back({type, std::string(text), line()});
  }

  [[noreturn]] void reject(std::string_view fault) { fail("line {}: {}", line(), fault); }

  // With its share of the syntax tree.
  static constexpr size_t kBytesPerLexeme = 256;

  std::string_view source_;
  std::string_view rest_;
  size_t counted_ = 0;
  int line_ = 1;
  Reservation reservation_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) { return Lexer(normalize_newlines(source)).run(); }

}  // namespace skerry::jinja
