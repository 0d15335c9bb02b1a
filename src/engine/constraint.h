#pragma once

#include <span>

#include "engine/request.h"
#include "text/grammar/grammar.h"

namespace skerry {

// Follows a sequence through its request's grammar and reasoning limit, and says which tokens may come next.
class Constraint {
 public:
  Constraint() = default;
  explicit Constraint(const Request& request);

  // It is an Error if the grammar does not allow the token, or passes a limit.
  void accept(int32_t token);

  bool allows(int32_t token) const;
  bool masks() const { return grammar_ != nullptr || must_close(); }
  bool complete() const { return grammar_ != nullptr && position_.allowed == nullptr; }

  // The bits of keep_bits(), for one row.
  void write_mask(std::span<uint32_t> out) const;

 private:
  bool must_close() const { return reasoning_ && accepted_ >= limit_->tokens; }

  std::shared_ptr<Grammar> grammar_;
  Grammar::Position position_;
  std::optional<ReasoningLimit> limit_;
  bool reasoning_ = false;
  int accepted_ = 0;
};

}  // namespace skerry
