#include "text/grammar/rules.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace skerry::grammar {
namespace {

constexpr char32_t kLastCode = 0x10FFFF;

}  // namespace

Characters Characters::complement() const {
  std::vector<Range> sorted = ranges;
  std::ranges::sort(sorted, {}, &Range::first);
  Characters rest;
  char32_t next = 0;
  for (const Range& range : sorted) {
    if (range.first > next) rest.ranges.push_back({next, range.first - 1});
    next = std::max<char32_t>(next, range.last + 1);
  }
  if (next <= kLastCode) rest.ranges.push_back({next, kLastCode});
  return rest;
}

Characters Characters::without(const Characters& others) const {
  Characters outside = complement();
  outside.add(others);
  return outside.complement();
}

void Characters::add(const Characters& others) {
  ranges.insert(ranges.end(), others.ranges.begin(), others.ranges.end());
}

bool Characters::contains(char32_t code) const {
  return std::ranges::any_of(ranges, [&](const Range& range) { return code >= range.first && code <= range.last; });
}

Rules::Rules() : expressions_{{.kind = Expression::sequence}, {.kind = Expression::choice}}, single_bytes_(256) {}

Id Rules::add(Expression expression) {
  require(expressions_.size() < kMaxExpressions, "the grammar is past the limit of {} expressions", kMaxExpressions);
  expressions_.push_back(std::move(expression));
  return static_cast<Id>(expressions_.size() - 1);
}

Id Rules::byte(const ByteSet& bytes) {
  return bytes.none() ? kNothing : add({.kind = Expression::byte, .bytes = bytes});
}

Id Rules::one_of(std::string_view bytes) {
  ByteSet set;
  for (const uint8_t each : bytes) set.set(each);
  return byte(set);
}

Id Rules::byte_range(uint8_t first, uint8_t last) {
  if (first < last) return byte(~ByteSet() >> (255 - (last - first)) << first);
  if (single_bytes_[first] == kEmpty) single_bytes_[first] = byte(ByteSet().set(first));
  return single_bytes_[first];
}

Id Rules::text(std::string_view bytes) {
  std::vector<Id> parts;
  for (const uint8_t each : bytes) parts.push_back(byte_range(each, each));
  return sequence(std::move(parts));
}

// Cuts the range until each piece is the product of a range for each of its bytes.
void Rules::add_encodings(char32_t first, char32_t last, std::vector<Id>& choices) {
  const auto cut_after = [&](char32_t code) {
    add_encodings(first, code, choices);
    add_encodings(code + 1, last, choices);
  };
  for (const char32_t longest : {0x7F, 0x7FF, 0xFFFF}) {
    if (first <= longest && last > longest) return cut_after(longest);
  }
  std::string low, high;
  append_utf8(first, low);
  append_utf8(last, high);
  for (size_t trailing = 1; trailing < low.size(); ++trailing) {
    const char32_t bits = (1u << 6 * trailing) - 1;
    if ((first | bits) == (last | bits)) break;
    if ((first & bits) != 0) return cut_after(first | bits);
    if ((last & bits) != bits) return cut_after((last & ~bits) - 1);
  }
  std::vector<Id> parts(low.size());
  for (size_t i = 0; i < low.size(); ++i) parts[i] = byte_range(low[i], high[i]);
  choices.push_back(sequence(std::move(parts)));
}

Id Rules::character(const Characters& characters) {
  std::vector<Id> choices;
  const Characters surrogates{{{0xD800, 0xDFFF}}};
  for (const auto& [first, last] : characters.without(surrogates).ranges) add_encodings(first, last, choices);
  return choice(std::move(choices));
}

Id Rules::sequence(std::vector<Id> parts) {
  std::erase(parts, kEmpty);
  if (parts.size() <= 1) return parts.empty() ? kEmpty : parts[0];
  return add({.kind = Expression::sequence, .parts = std::move(parts)});
}

Id Rules::choice(std::vector<Id> parts) {
  std::erase(parts, kNothing);
  if (parts.size() <= 1) return parts.empty() ? kNothing : parts[0];
  return add({.kind = Expression::choice, .parts = std::move(parts)});
}

Id Rules::repeat(Id part, int least, int most) {
  if (least > most) return kNothing;
  return most == 0 ? kEmpty : add({.kind = Expression::repeat, .least = least, .most = most, .parts = {part}});
}

Id Rules::marker(std::string_view spelling) {
  return sequence({optional(byte_range(kControlByte, kControlByte)), text(spelling)});
}

// A rule for each number of the marker's bytes that have just been seen.
Id Rules::until(std::string_view marker, Id after, bool may_end) {
  std::vector<Id> states(marker.size());
  std::ranges::generate(states, [&] { return declare(); });
  states.push_back(after);
  for (size_t seen = 0; seen < marker.size(); ++seen) {
    std::vector<ByteSet> leads_to(seen + 2);
    std::string recent(marker.substr(0, seen + 1));
    for (int next = 0; next < 256; ++next) {
      recent.back() = static_cast<char>(next);
      size_t matched = seen + 1;
      while (!recent.ends_with(marker.substr(0, matched))) --matched;
      leads_to[matched].set(next);
    }
    std::vector<Id> choices{may_end ? kEmpty : kNothing};
    for (size_t matched = 0; matched < leads_to.size(); ++matched) {
      if (leads_to[matched].any()) choices.push_back(sequence({byte(leads_to[matched]), states[matched]}));
    }
    define(states[seen], choice(std::move(choices)));
  }
  return states[0];
}

Id Rules::declare() { return add({.kind = Expression::choice}); }
void Rules::define(Id declared, Id body) { expressions_[declared].parts = {body}; }

}  // namespace skerry::grammar
