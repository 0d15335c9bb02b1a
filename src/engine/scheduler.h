#pragma once

#include <deque>
#include <memory>

#include "engine/engine.h"
#include "engine/sequence.h"

namespace skerry {

// The most rows of logits that one step returns to the host, since each is as long as the vocabulary.
inline constexpr int kMaxLogitRows = 256;

// Decides which tokens run next. Requests start in order as room allows; when the cache is full the youngest gives
// up its pages and waits again, so the oldest always finishes.
//
// A model with recurrent state or windows gets a snapshot where a later request is likely to part from this one: just
// before the end of the prompt, where the prompt parts from an earlier one, and wherever the sequence stops.
class Scheduler {
 public:
  Scheduler(const EngineOptions& options, const CacheLayout& layout);

  void add(std::unique_ptr<Sequence> sequence);
  Sequence* find(RequestId id);
  bool empty() const { return running_.empty() && waiting_.empty(); }

  // Decoding sequences come first, and prompts fill the rest in order. One that takes several steps leaves half of each
  // to those that are far shorter. Valid until the next call.
  std::span<Chunk> next_batch();

  // Finds room for so many drafted tokens after a sequence's chunk, or fewer, and says how many. It preempts nobody.
  int reserve_draft(Sequence& sequence, int tokens);

  // Notes that the chunk has run. With `more`, so have further tokens of its sequence, which are noted next.
  void advance(const Chunk& chunk, bool more = false);

  // Marks a sequence as finished, unless it is already.
  void finish(Sequence& sequence, FinishReason reason);
  // Removes and gives a sequence that is finished, or null.
  std::unique_ptr<Sequence> take_finished();

 private:
  void make_room();
  bool windows_fit(int more_pages) const;
  void release(Sequence& sequence);
  void preempt(size_t index);
  bool admit_next();
  int step_limit(const Sequence& sequence) const;
  void add_chunk(Sequence& sequence);
  void add_prompts(int longest);
  void admit_ahead(int longest);

  EngineOptions options_;
  CacheLayout layout_;
  PagePool pool_;
  StatePool states_;
  std::vector<std::unique_ptr<Sequence>> running_;  // oldest first
  std::deque<std::unique_ptr<Sequence>> waiting_;
  std::vector<Chunk> batch_;
  int tokens_left_ = 0, logit_rows_left_ = 0;  // in the batch
  int finished_ = 0;
  int64_t admissions_ = 0;
};

}  // namespace skerry
