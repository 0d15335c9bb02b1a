#include "engine/draft.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace skerry {
namespace {

constexpr int kShortestMatch = 2, kLongMatch = 32;
constexpr int kMostCandidates = 64;
constexpr unsigned kFewestChains = 1 << 12;

// How many tokens before `place` are those at the end.
int match_length(std::span<const int32_t> tokens, int place) {
  const int most = std::min(place, kLongMatch);
  int length = 0;
  while (length < most && tokens[place - 1 - length] == tokens[tokens.size() - 1 - length]) ++length;
  return length;
}

}  // namespace

void NgramMatcher::start(int prompt, int longest) {
  prompt_ = prompt;
  latest_.assign(std::max(std::bit_ceil(static_cast<unsigned>(prompt)), kFewestChains), 0);
  earlier_.reserve(longest + 1);
  earlier_.assign(kShortestMatch, 0);
}

size_t NgramMatcher::grade(int matched) {
  return std::min<size_t>(std::bit_width(static_cast<unsigned>(matched - 1)) - 1, 4);
}

int32_t& NgramMatcher::latest(std::span<const int32_t> tokens, int end) {
  const uint64_t pair = uint64_t{static_cast<uint32_t>(tokens[end - 2])} << 32 | static_cast<uint32_t>(tokens[end - 1]);
  return latest_[pair * 0x9e3779b97f4a7c15u >> (64 - std::countr_zero(latest_.size()))];
}

// A match that is being followed gives way only to a longer one.
void NgramMatcher::search(std::span<const int32_t> tokens) {
  int place = earlier_.back();
  for (int tried = 0; place != 0 && tried < kMostCandidates && matched_ < kLongMatch; ++tried) {
    if (const int length = match_length(tokens, place); length > matched_ && length >= kShortestMatch) {
      source_ = place;
      matched_ = length;
    }
    place = earlier_[place];
  }
}

void NgramMatcher::extend(std::span<const int32_t> tokens) {
  for (int end = std::ssize(earlier_); end <= std::ssize(tokens); ++end) {
    earlier_.push_back(std::exchange(latest(tokens, end), end));
    if (end < prompt_) continue;
    if (source_ != 0) {
      const bool hit = tokens[source_] == tokens[end - 1];
      rates_[grade(matched_)].note(hit);
      source_ = hit ? source_ + 1 : 0;
      matched_ = hit ? matched_ + 1 : 0;
    }
    search(tokens.first(end));
  }
}

}  // namespace skerry
