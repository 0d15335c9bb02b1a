#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace skerry::tokenization {
namespace {

// The search costs up to this much at each byte of the text. Real ones have under 100 bytes.
constexpr size_t kMaxSpellingSize = 1024;

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before).code)) ||
         (!after.empty() && is_word_character(first_character(after).code));
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_white_space(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

size_t skip_space(std::string_view text, size_t position) {
  while (position < text.size()) {
    const Utf8Character character = first_character(text.substr(position));
    if (!is_white_space(character.code)) break;
    position += character.size;
  }
  return position;
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& added) { return added.spelling.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::spelling);
  tokens_.erase(std::ranges::unique(tokens_, {}, &AddedToken::spelling).begin(), tokens_.end());
  for (const AddedToken& added : tokens_) {
    require(added.spelling.size() <= kMaxSpellingSize, "the added token {} has {} bytes, and the limit is {}",
            added.token, added.spelling.size(), kMaxSpellingSize);
    first_bytes_.set(static_cast<uint8_t>(added.spelling[0]));
  }
}

const AddedToken* AddedTokens::longest_at(std::string_view text, size_t begin,
                                          const ControlFilter& allows_control) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // those that go on past the bytes read so far
  for (size_t end = begin + 1; end <= text.size() && !candidates.empty(); ++end) {
    const auto last_byte = [&](const AddedToken& added) {
      return static_cast<uint8_t>(added.spelling[end - begin - 1]);
    };
    candidates = std::ranges::equal_range(candidates, static_cast<uint8_t>(text[end - 1]), {}, last_byte);
    if (!candidates.empty() && candidates[0].spelling.size() == end - begin) {
      if (!candidates[0].is_control || allows_control(begin, end)) longest = candidates.data();
      candidates = candidates.subspan(1);
    }
  }
  return longest;
}

std::vector<AddedTokens::Part> AddedTokens::split(std::string_view text, const ControlFilter& allows_control) const {
  std::vector<Part> parts;
  size_t done = 0;
  for (size_t position = 0; position < text.size() && !tokens_.empty();) {
    const bool may_start = first_bytes_[static_cast<uint8_t>(text[position])];
    const AddedToken* added = may_start ? longest_at(text, position, allows_control) : nullptr;
    if (added == nullptr) {
      ++position;
      continue;
    }
    const size_t begin = position;
    position += added->spelling.size();
    if (added->single_word && touches_word(text.substr(0, begin), text.substr(position))) continue;
    const std::string_view before = text.substr(done, begin - done);
    parts.push_back({added->strip_left ? without_trailing_space(before) : before, added->token});
    if (added->strip_right) position = skip_space(text, position);
    done = position;
  }
  parts.push_back({text.substr(done)});
  return parts;
}

}  // namespace skerry::tokenization
