#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"

namespace skerry::jinja {

// Who wrote some bytes: the template, or the caller whose data it was given.
enum class Origin { trusted, foreign };

struct Character {
  char32_t code;  // U+FFFD for a byte that is not UTF-8
  std::string_view bytes;
  Origin origin = Origin::trusted;
};

// The first character of some bytes, which must not be empty.
Character first_character(std::string_view bytes);
Character last_character(std::string_view bytes);
std::string to_utf8(char32_t code);

// UTF-8 that remembers the origin of each byte. Every operation on strings builds its result with append(), so none
// can lose an origin.
class Text {
 public:
  struct Range {
    uint32_t begin, end;
  };

  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::trusted) { append(bytes, origin); }

  void append(std::string_view bytes, Origin origin = Origin::trusted);
  // Appends bytes [begin, end) of another text.
  void append(const Text& other, size_t begin = 0, size_t end = std::string::npos);
  void append_repeated(const Text& other, int64_t times);
  Text part(size_t begin, size_t end = std::string::npos) const;

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  // In order, never empty and never touching.
  std::span<const Range> foreign_ranges() const { return foreign_; }
  // Foreign if any byte is.
  Origin origin() const { return foreign_.empty() ? Origin::trusted : Origin::foreign; }

  void for_each_character(const std::function<void(const Character&)>& visit) const;

 private:
  void mark_foreign(size_t begin, size_t end);

  Reservation reservation_;
  std::string bytes_;
  std::vector<Range> foreign_;
};

}  // namespace skerry::jinja
