#include "engine/scheduler.h"

#include <algorithm>

#include "base/math.h"

namespace skerry {

Scheduler::Scheduler(const EngineOptions& options)
    : options_(options), pool_(divide_up(options.cache_tokens, kPageTokens)) {}

void Scheduler::add(std::unique_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }

Sequence* Scheduler::find(RequestId id) {
  const auto search = [id](const auto& sequences) -> Sequence* {
    const auto place = std::ranges::find(sequences, id, &Sequence::id);
    return place == sequences.end() ? nullptr : place->get();
  };
  Sequence* running = search(running_);
  return running != nullptr ? running : search(waiting_);
}

void Scheduler::make_room() {
  for (size_t i = 0; i < running_.size();) {
    Sequence& sequence = *running_[i];
    if (sequence.length() <= std::ssize(sequence.pages) * kPageTokens || pool_.grow(sequence.pages)) {
      ++i;
      continue;
    }
    pool_.release(running_.back()->pages);
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
  }
}

bool Scheduler::admit_next() {
  if (waiting_.empty() || std::ssize(running_) >= options_.max_sequences) return false;
  Sequence& sequence = *waiting_.front();
  // The cache holds no logits, so a token runs again if they are wanted.
  const int reusable = sequence.request.reuses_cache ? std::min(sequence.length() - 1, sequence.next_logits) : 0;
  // With a page to spare for each of the others, a newcomer is not preempted straight away.
  const int reused = pool_.acquire(sequence.tokens, reusable, std::ssize(running_), sequence.pages);
  if (reused < 0) return false;
  if (sequence.admission == 0) sequence.reused = reused;
  sequence.computed = reused;
  sequence.admission = ++admissions_;
  running_.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  return true;
}

void Scheduler::add_chunk(Sequence& sequence) {
  const int start = sequence.computed, first_wanted = std::clamp(sequence.next_logits, start, sequence.length());
  const int row_limit =
      sequence.runs_whole ? sequence.length() : first_wanted + logit_rows_left_;  // its rows are short
  const int end = std::min({sequence.length(), start + tokens_left_, row_limit});
  if (end == start || (sequence.runs_whole && end < sequence.length())) return;
  const int logit_rows = std::max(end - first_wanted, 0);
  const bool draws = sequence.sampler && end == sequence.length();
  batch_.push_back({&sequence, start, end - start, std::max(logit_rows, draws ? 1 : 0), draws});
  tokens_left_ -= end - start;
  logit_rows_left_ -= logit_rows;
}

std::span<const Chunk> Scheduler::next_batch() {
  make_room();
  batch_.clear();
  tokens_left_ = options_.batch_tokens;
  logit_rows_left_ = kMaxLogitRows;
  for (const bool decoding : {true, false}) {
    for (const auto& sequence : running_) {
      if ((sequence->length() - sequence->computed == 1) == decoding) add_chunk(*sequence);
    }
  }
  while (tokens_left_ > 0 && admit_next()) add_chunk(*running_.back());
  return batch_;
}

void Scheduler::advance(const Chunk& chunk) {
  Sequence& sequence = *chunk.sequence;
  pool_.record(sequence.pages, chunk.start, std::span(sequence.tokens).subspan(chunk.start, chunk.count));
  sequence.computed = chunk.end();
}

void Scheduler::finish(Sequence& sequence, FinishReason reason) {
  if (sequence.finished) return;
  sequence.finished = reason;
  ++finished_;
}

std::unique_ptr<Sequence> Scheduler::take_finished() {
  if (finished_ == 0) return nullptr;
  --finished_;
  const auto take = [](auto& sequences) -> std::unique_ptr<Sequence> {
    const auto place = std::ranges::find_if(sequences, [](const auto& each) { return each->finished.has_value(); });
    if (place == sequences.end()) return nullptr;
    std::unique_ptr<Sequence> sequence = std::move(*place);
    sequences.erase(place);
    return sequence;
  };
  std::unique_ptr<Sequence> sequence = take(running_);
  if (!sequence) sequence = take(waiting_);
  pool_.release(sequence->pages);
  return sequence;
}

}  // namespace skerry
