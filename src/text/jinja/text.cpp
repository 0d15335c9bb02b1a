#include "text/jinja/text.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace skerry::jinja {
namespace {

constexpr size_t kCostOfAppend = 64;
constexpr size_t kCostOfCharacter = 64;

}  // namespace

Character first_character(std::string_view bytes) {
  const Utf8Character character = skerry::first_character(bytes);
  return {character.code, bytes.substr(0, character.size)};
}

Character last_character(std::string_view bytes) {
  const Utf8Character character = skerry::last_character(bytes);
  return {character.code, bytes.substr(bytes.size() - character.size)};
}

std::string to_utf8(char32_t code) {
  std::string bytes;
  append_utf8(code, bytes);
  return bytes;
}

void Text::append(std::string_view bytes, Origin origin) {
  const size_t begin = size();
  if (begin + bytes.size() > kMaxStringBytes) fail("a string grows past the limit of {} MiB", kMaxStringBytes >> 20);
  spend_bytes(kCostOfAppend);
  reservation_.grow(bytes.size());
  bytes_.append(bytes);
  if (origin == Origin::foreign && !bytes.empty()) mark_foreign(begin, size());
}

void Text::append(const Text& other, size_t begin, size_t end) {
  end = std::min(end, other.size());
  if (begin >= end) return;
  const size_t base = size();
  append(other.view().substr(begin, end - begin));
  auto range = std::ranges::upper_bound(other.foreign_, begin, {}, &Range::end);
  for (; range != other.foreign_.end() && range->begin < end; ++range) {
    mark_foreign(base + std::max<size_t>(range->begin, begin) - begin,
                 base + std::min<size_t>(range->end, end) - begin);
  }
}

void Text::append_repeated(const Text& other, int64_t times) {
  if (times <= 0 || other.empty()) return;
  Text doubled = other;
  for (; times > 1; times /= 2) {
    if (times % 2 != 0) append(doubled);
    doubled.append(Text(doubled));
  }
  append(doubled);
}

Text Text::part(size_t begin, size_t end) const {
  Text result;
  result.append(*this, begin, end);
  return result;
}

void Text::for_each_character(const std::function<void(const Character&)>& visit) const {
  spend_bytes(size() * kCostOfCharacter);
  auto range = foreign_.begin();
  for (size_t at = 0; at < size();) {
    Character character = first_character(view().substr(at));
    while (range != foreign_.end() && range->end <= at) ++range;
    at += character.bytes.size();
    if (range != foreign_.end() && range->begin < at) character.origin = Origin::foreign;
    visit(character);
  }
}

void Text::mark_foreign(size_t begin, size_t end) {
  if (!foreign_.empty() && foreign_.back().end == begin) {
    foreign_.back().end = static_cast<uint32_t>(end);
    return;
  }
  reservation_.grow(sizeof(Range));
  foreign_.push_back({static_cast<uint32_t>(begin), static_cast<uint32_t>(end)});
}

}  // namespace skerry::jinja
