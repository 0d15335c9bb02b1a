#pragma once

#include <array>
#include <chrono>
#include <optional>

#include "engine/constraint.h"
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
  std::vector<int32_t> tokens;     // the prompt, and then what has been drawn
  std::optional<Sampler> sampler;  // absent where nothing is to be drawn
  Constraint constraint;
  std::span<const int32_t> end_tokens;
  std::optional<TextStream> text;
  std::optional<FinishReason> finished;
  std::string error;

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

  int length() const { return static_cast<int>(tokens.size()); }
  int drawn() const { return length() - static_cast<int>(request.prompt.size()); }
};

// One sequence's share of a step.
struct Chunk {
  Sequence* sequence;
  int start, count;
  int rows;    // of logits, for its last tokens
  bool draws;  // a token from the last of them

  int end() const { return start + count; }
};

}  // namespace skerry
