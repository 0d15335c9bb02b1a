#include "server/memory_budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "server/http.h"

namespace skerry::server {
namespace {

// For each byte of a body.
constexpr size_t kTextCopies = 8;        // as it is read, parsed, put in a conversation and rendered
constexpr size_t kTokenizingBytes = 56;  // where the text is one long word

}  // namespace

MemoryClaim::~MemoryClaim() {
  const std::lock_guard lock(budget_.mutex_);
  budget_.claimed_ -= counted_;
}

void MemoryClaim::add(size_t bytes) {
  other_bytes_ += bytes;
  settle();
}

// Each value but the outermost follows a comma or an opening bracket.
void MemoryClaim::add_body(std::string_view piece) {
  values_ += std::ranges::count_if(piece, [](char byte) { return byte == ',' || byte == '[' || byte == '{'; });
  body_bytes_ += piece.size();
  settle();
}

void MemoryClaim::set_tokenizing(bool tokenizing) {
  if (std::exchange(tokenizing_, tokenizing) != tokenizing) settle();
}

void MemoryClaim::settle() {
  const size_t estimate = body_bytes_ * (kTextCopies + (tokenizing_ ? kTokenizingBytes : 0)) +
                          std::min<size_t>(values_, Json::kMaxValues) * kValueBytes + other_bytes_;
  const size_t share = std::min(estimate, budget_.limit_ / 4 * 3);
  const std::lock_guard lock(budget_.mutex_);
  // One that is refused makes room at once, so that one of several rivals gets through.
  budget_.claimed_ -= std::exchange(counted_, 0);
  if (share > budget_.limit_ - budget_.claimed_) {
    throw HttpError(503, fmt::format("the server is at its limit of {} MiB for requests under way; try again shortly",
                                     budget_.limit_ >> 20));
  }
  budget_.claimed_ += counted_ = share;
}

}  // namespace skerry::server
