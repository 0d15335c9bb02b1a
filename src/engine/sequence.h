#pragma once

#include <array>
#include <chrono>
#include <optional>

#include "engine/draft.h"
#include "engine/request.h"
#include "engine/sampler.h"
#include "engine/state_pool.h"
#include "text/text_stream.h"

namespace skerry {

// A request that is under way.
struct Sequence {
  using Clock = std::chrono::steady_clock;

  RequestId id = 0;
  Request request;
  std::vector<int32_t> tokens;     // the prompt, what has been drawn, and within a step any draft
  std::optional<Sampler> sampler;  // absent where nothing is to be drawn
  Constraint constraint;
  std::span<const int32_t> end_tokens;
  std::optional<TextStream> text;
  std::optional<FinishReason> finished;
  std::string error;
  Draft draft;

  HeldState state;
  std::array<int, 2> snapshots{};  // the positions at which to take them
  bool in_step = false;            // it has a chunk that has not been reported as run

  PageList pages;
  int64_t admission = 0;  // names this list of pages, which only grows while the number stands
  int computed = 0;       // tokens that the cache holds
  int reused = 0;
  bool runs_whole = false;  // in one step
  int next_logits = 0;      // the first position whose logits the request still wants

  Clock::time_point added, first_token, last_token;

  int length() const { return static_cast<int>(tokens.size()) - draft.size(); }
  int drawn() const { return length() - static_cast<int>(request.prompt.size()); }

  // After so many tokens, which include all that were drawn.
  const Constraint& constraint_at(int count) const {
    return count == length() ? constraint : draft.constraints[count - length() - 1];
  }
};

// One sequence's share of a step.
struct Chunk {
  Sequence* sequence;
  int start, count;
  int rows;    // of logits, for its last tokens
  bool draws;  // a token from the last of them

  struct {
    int tokens = 0, accepted = 0;           // the chunk's last tokens are drafted, and each of their rows draws too
    bool by_drafter = false;                // the step is the drafter's
    int32_t spare_slot = HeldState::kNone;  // where the step leaves its recurrent state, if not with the sequence
  } draft;

  int end() const { return start + count; }
  int drawing_rows() const { return draws ? 1 + draft.tokens : 0; }

  // The slots of recurrent state that the step reads and writes.
  std::array<int32_t, 2> slots() const {
    const HeldState& own = sequence->state;
    if (draft.spare_slot == HeldState::kNone) return {own.from, own.to};
    return {start < sequence->length() ? own.from : draft.spare_slot, draft.spare_slot};
  }
};

}  // namespace skerry
