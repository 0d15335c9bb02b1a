#include "engine/scheduler.h"

#include <algorithm>

#include "base/math.h"

namespace skerry {
namespace {

// A chat's next prompt may spell these last tokens of this one otherwise, as when it leaves out the reasoning.
constexpr int kUnsettledTokens = 8;

int page_start(int position) { return std::max(position, 0) / kPageTokens * kPageTokens; }

}  // namespace

Scheduler::Scheduler(const EngineOptions& options, const CacheLayout& layout)
    : options_(options), layout_(layout), pool_(layout.pages, layout.needs_snapshots()), states_(layout, pool_) {}

void Scheduler::add(std::unique_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }

Sequence* Scheduler::find(RequestId id) {
  const auto search = [id](const auto& sequences) -> Sequence* {
    const auto place = std::ranges::find(sequences, id, &Sequence::id);
    return place == sequences.end() ? nullptr : place->get();
  };
  Sequence* running = search(running_);
  return running != nullptr ? running : search(waiting_);
}

void Scheduler::release(Sequence& sequence) {
  if (sequence.pages.empty()) return;
  if (!sequence.in_step) states_.save(sequence.pages, sequence.computed, sequence.state);
  sequence.in_step = false;
  states_.release(sequence.state);
  pool_.release(sequence.pages);
}

void Scheduler::preempt(size_t index) {
  release(*running_[index]);
  waiting_.push_front(std::move(running_[index]));
  running_.erase(running_.begin() + index);
}

// Each running sequence has room for its whole window, or for its whole length if that is less.
bool Scheduler::windows_fit(int more_pages) const {
  if (layout_.window == 0) return true;
  const int most = layout_.pages_per_window;
  int pages = std::min(more_pages, most);
  for (const auto& sequence : running_) pages += std::min<int>(sequence->pages.size(), most);
  return pages <= layout_.counts.sequences * most;
}

void Scheduler::make_room() {
  // After a step that ended in an error, some state may be ahead of its sequence, and cannot be wound back.
  for (size_t i = running_.size(); i-- > 0;) {
    if (running_[i]->in_step && layout_.needs_snapshots()) preempt(i);
  }
  for (size_t i = 0; i < running_.size();) {
    Sequence& sequence = *running_[i];
    if (sequence.length() <= std::ssize(sequence.pages) * kPageTokens || pool_.grow(sequence.pages)) {
      ++i;
    } else {
      preempt(running_.size() - 1);
    }
  }
  while (!windows_fit(0)) preempt(running_.size() - 1);
}

bool Scheduler::admit_next() {
  if (waiting_.empty() || std::ssize(running_) >= options_.max_sequences) return false;
  Sequence& sequence = *waiting_.front();
  if (!windows_fit(divide_up(sequence.length(), kPageTokens) + 1)) return false;
  // The cache holds no logits, so a token runs again if they are wanted.
  const int reusable = sequence.request.reuses_cache ? std::min(sequence.length() - 1, sequence.next_logits) : 0;
  // With a page to spare for each of the others, a newcomer is not preempted straight away.
  const int reused = pool_.acquire(sequence.tokens, reusable, std::ssize(running_), sequence.pages);
  if (reused < 0) return false;
  if (sequence.admission == 0) sequence.reused = reused;
  sequence.computed = reused;
  states_.resume(sequence.pages, reused, sequence.state);
  if (layout_.needs_snapshots() && layout_.counts.snapshots > 0) {
    const int parting = page_start(pool_.last_known());
    sequence.snapshots = {parting > reused + kPageTokens ? parting : 0,
                          page_start(std::ssize(sequence.request.prompt) - kUnsettledTokens)};
  }
  sequence.admission = ++admissions_;
  running_.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  return true;
}

// Recurrent state can be kept only as a step leaves it.
int Scheduler::step_limit(const Sequence& sequence) const {
  int limit = sequence.length();
  for (const int position : sequence.snapshots) {
    if (layout_.slots > 0 && position > sequence.computed) limit = std::min(limit, position);
  }
  return limit;
}

void Scheduler::add_chunk(Sequence& sequence) {
  const int start = sequence.computed, first_wanted = std::clamp(sequence.next_logits, start, sequence.length());
  const int row_limit =
      sequence.runs_whole ? sequence.length() : first_wanted + logit_rows_left_;  // its rows are short
  const int end = std::min({step_limit(sequence), start + tokens_left_, row_limit});
  if (end == start || (sequence.runs_whole && end < sequence.length())) return;
  states_.extend(end, sequence.state);
  sequence.in_step = true;
  const int logit_rows = std::max(end - first_wanted, 0);
  const bool draws = sequence.sampler && end == sequence.length();
  batch_.push_back({&sequence, start, end - start, std::max(logit_rows, draws ? 1 : 0), draws});
  tokens_left_ -= end - start;
  logit_rows_left_ -= logit_rows;
}

void Scheduler::add_prompts(int longest) {
  for (const auto& sequence : running_) {
    const int left = sequence->length() - sequence->computed;
    if (left > 1 && left <= longest && std::ranges::count(batch_, sequence.get(), &Chunk::sequence) == 0)
      add_chunk(*sequence);
  }
}

// Starts, out of their turn, requests that have at most so many tokens to compute.
void Scheduler::admit_ahead(int longest) {
  constexpr size_t kMostLooks = 64;
  for (size_t look = 0, place = 0; look < kMostLooks && place < waiting_.size() && tokens_left_ > 0; ++look) {
    const Sequence& sequence = *waiting_[place];
    if (sequence.length() - pool_.known(sequence.tokens) <= longest) {
      std::rotate(waiting_.begin(), waiting_.begin() + place, waiting_.begin() + place + 1);
      if (admit_next()) {
        add_chunk(*running_.back());
        continue;
      }
      std::rotate(waiting_.begin(), waiting_.begin() + 1, waiting_.begin() + place + 1);
    }
    ++place;
  }
}

std::span<Chunk> Scheduler::next_batch() {
  make_room();
  batch_.clear();
  tokens_left_ = options_.batch_tokens;
  logit_rows_left_ = kMaxLogitRows;
  int longest = 0;
  for (const auto& sequence : running_) {
    const int left = sequence->length() - sequence->computed;
    if (left == 1) add_chunk(*sequence);
    longest = std::max(longest, left);
  }
  if (longest > options_.batch_tokens) {
    // Its equals still wait, and so can share its prefix.
    const int kept = divide_up(tokens_left_, 2);
    tokens_left_ -= kept;
    add_prompts(longest / 4);
    admit_ahead(longest / 4);
    tokens_left_ += kept;
  }
  add_prompts(longest);
  while (tokens_left_ > 0 && admit_next()) add_chunk(*running_.back());
  return batch_;
}

int Scheduler::reserve_draft(Sequence& sequence, int tokens) {
  static_assert(EngineOptions::kMaxDraftTokens < kPageTokens);
  const auto room = [&] { return static_cast<int>(sequence.pages.size()) * kPageTokens - sequence.length(); };
  if (room() < tokens && windows_fit(std::ssize(sequence.pages) < layout_.pages_per_window ? 1 : 0))
    pool_.grow(sequence.pages);
  tokens = std::min(tokens, room());
  states_.extend(sequence.length() + tokens, sequence.state);
  return tokens;
}

void Scheduler::advance(const Chunk& chunk, bool more) {
  Sequence& sequence = *chunk.sequence;
  pool_.record(sequence.pages, chunk.start, std::span(sequence.tokens).subspan(chunk.start, chunk.count));
  sequence.computed = chunk.end();
  sequence.in_step = more && layout_.slots > 0;  // its recurrent state is ahead
  states_.settle(sequence.state);
  for (const int position : sequence.snapshots) {
    if (position > chunk.start && position <= chunk.end()) states_.save(sequence.pages, position, sequence.state);
  }
  states_.slide(chunk.end(), sequence.state);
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
  release(*sequence);
  return sequence;
}

}  // namespace skerry
