#include "engine/constraint.h"

#include <algorithm>

namespace skerry {

Constraint::Constraint(const Request& request)
    : grammar_(request.grammar), limit_(request.reasoning_limit), reasoning_(limit_ && !limit_->opener) {
  if (grammar_) position_ = grammar_->start();
}

void Constraint::accept(int32_t token) {
  constexpr int kLatestOpener = 3;  // after white space, or the name of a channel
  ++accepted_;
  if (limit_ && token == limit_->opener && accepted_ <= kLatestOpener) reasoning_ = true;
  if (limit_ && token == limit_->closer) reasoning_ = false;
  if (grammar_) position_ = grammar_->after(position_, token);
}

bool Constraint::allows(int32_t token) const {
  if (must_close()) return token == limit_->closer;
  if (!grammar_) return true;
  const TokenMask& allowed = *position_.allowed;
  return token / 32 < std::ssize(allowed) && (allowed[token / 32] >> token % 32 & 1) != 0;
}

void Constraint::write_mask(std::span<uint32_t> out) const {
  if (must_close()) {
    std::ranges::fill(out, 0);
    out[limit_->closer / 32] = 1u << limit_->closer % 32;
  } else if (grammar_) {
    // A model's matrices may be padded past its tokens.
    const TokenMask& allowed = *position_.allowed;
    std::fill(std::copy_n(allowed.begin(), std::min(allowed.size(), out.size()), out.begin()), out.end(), 0);
  } else {
    std::ranges::fill(out, ~0u);
  }
}

}  // namespace skerry
