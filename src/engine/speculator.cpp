#include "engine/speculator.h"

#include <algorithm>

#include "models/drafter.h"

namespace skerry {
namespace {

// What is kept of a drafter's record with each token that it sits out.
constexpr float kIdleMemory = 0.996f;

// Meanwhile it makes a guess now and then, which is scored but not checked. Those take this share of the time, or
// follow each other while they are right and its record is short of promising.
constexpr double kTrialsShare = 0.004;
constexpr float kPromisingChance = 0.6f;

// A head that nobody asked for must first earn its drafts in such trials.
constexpr float kUnprovenChance = 0.3f;

// Lengthens a draft, unless the token could not be drawn or would end the answer.
bool propose(Sequence& sequence, int32_t token) {
  Constraint next = sequence.constraint_at(std::ssize(sequence.tokens));
  if (token < 0 || std::ranges::count(sequence.end_tokens, token) > 0 || !next.allows(token)) return false;
  try {
    next.accept(token);
  } catch (const Error&) {
    return false;  // the request hears of it if this token is really drawn
  }
  if (next.complete()) return false;
  sequence.tokens.push_back(token);
  sequence.draft.constraints.push_back(std::move(next));
  return true;
}

void withdraw_drafts(std::span<const Chunk> chunks) {
  for (const Chunk& chunk : chunks) {
    Sequence& sequence = *chunk.sequence;
    if (sequence.draft.size() == 0) continue;
    sequence.sampler->observe(sequence.tokens, sequence.length());
    sequence.tokens.resize(sequence.length());
    sequence.draft.constraints.clear();
  }
}

void keep_hidden(Sequence& sequence, StepPlan& plan, int row) {
  const std::span<const float> hidden = plan.has_hidden() ? plan.logits(row, true) : std::span<const float>();
  sequence.draft.hidden.assign(hidden.begin(), hidden.end());
}

}  // namespace

Speculator::Speculator(const Model& model, const EngineOptions& options, DecodeCost cost, const CacheLayout& layout,
                       Scheduler& scheduler, PlanCache& plans)
    : spec_(model.spec()),
      options_(options),
      uses_ngrams_(options.draft == "ngram" || options.draft == "auto"),
      has_drafter_(model.drafter() != nullptr),
      has_head_(has_drafter_ && model.drafter()->is_head()),
      cost_(cost),
      layout_(layout),
      scheduler_(scheduler),
      plans_(plans) {
  require(options.draft_tokens >= 0 && options.draft_tokens <= EngineOptions::kMaxDraftTokens,
          "the length of drafts should be from 0 to {}, but is {}", EngineOptions::kMaxDraftTokens,
          options.draft_tokens);
  offers_.reserve(kMaxDraftingSequences);
  trials_.reserve(kMaxDraftingSequences);
  drafter_chunks_.reserve(kMaxDraftingSequences);
}

void Speculator::prepare(Sequence& sequence, int prompt, int longest) const {
  if (uses_ngrams_) sequence.draft.ngrams.start(prompt, longest);
  if (options_.draft == "auto") sequence.draft.drafter = HitRate(kUnprovenChance);
  if (has_head_) sequence.draft.hidden.reserve(spec_.width);
  if (uses_ngrams_ || has_drafter_) sequence.draft.constraints.reserve(EngineOptions::kMaxDraftTokens);
}

int32_t Speculator::spare_slot(size_t index) const {
  return layout_.slots > 0 ? layout_.slots - 1 - static_cast<int32_t>(index) : HeldState::kNone;
}

// A step that reads a prompt, or serves many sequences, already keeps the device busy.
bool Speculator::can_draft(std::span<const Chunk> chunks) const {
  return (uses_ngrams_ || has_drafter_) &&
         std::ssize(chunks) <= (layout_.slots > 0 ? layout_.spare_slots : kMaxDraftingSequences) &&
         std::ranges::all_of(chunks, [](const Chunk& chunk) { return chunk.draws && chunk.count == 1; });
}

bool Speculator::drafter_can_guess(const Sequence& sequence) const {
  return has_drafter_ && (!has_head_ || !sequence.draft.hidden.empty());
}

// From whichever source is likelier to be right.
Offer Speculator::offer(Sequence& sequence) const {
  Draft& draft = sequence.draft;
  if (uses_ngrams_) draft.ngrams.extend(sequence.tokens);
  const bool matches = draft.ngrams.source() != 0;
  Offer offer{.by_drafter =
                  drafter_can_guess(sequence) && (!matches || draft.drafter.chance() > draft.ngrams.chance(0))};
  if (!offer.by_drafter && !matches && (!uses_ngrams_ || options_.draft_tokens == 0)) return offer;
  offer.most = std::min({EngineOptions::kMaxDraftTokens, sequence.request.max_tokens - sequence.drawn() - 1,
                         options_.context - sequence.length()});
  float chance = 1;
  for (int i = 0; i < offer.most && options_.draft_tokens == 0; ++i) {
    offer.chances[i] = chance *= offer.by_drafter ? draft.drafter.chance() : draft.ngrams.chance(i);
  }
  return offer;
}

void Speculator::choose(std::span<const Chunk> chunks) {
  DecodeCost::Load load{static_cast<int>(chunks.size())};
  for (const Chunk& chunk : chunks) {
    offers_.push_back(offer(*chunk.sequence));
    load.positions += chunk.start;
  }
  const int most_tokens = std::min(options_.batch_tokens, kMaxLogitRows);
  if (options_.draft_tokens == 0) return choose_lengths(offers_, cost_, load, most_tokens);
  for (Offer& offer : offers_) {
    offer.length = std::min({options_.draft_tokens, offer.most, most_tokens / load.sequences - 1});
  }
}

// A draft of a fixed length repeats the last token where nothing matches. A copy may run on into itself.
void Speculator::copy_ngrams(Sequence& sequence, int length) const {
  const int source = sequence.draft.ngrams.source() != 0 ? sequence.draft.ngrams.source() : sequence.length() - 1;
  while (sequence.draft.size() < length && propose(sequence, sequence.tokens[source + sequence.draft.size()])) continue;
}

// The drafter samples with the model's own options and randomness, so where their logits agree, so do their tokens.
void Speculator::run_drafter(std::span<const Chunk> chunks) {
  for (int depth = 0;; ++depth) {
    drafter_chunks_.clear();
    for (size_t i = 0; i < chunks.size(); ++i) {
      Sequence* sequence = chunks[i].sequence;
      const int steps = trials_[i] ? 1 : offers_[i].by_drafter ? offers_[i].length : 0;
      if (steps <= depth || sequence->draft.size() < depth) continue;
      const int position = chunks[i].start + depth - (has_head_ ? 1 : 0);
      drafter_chunks_.push_back({sequence, position, 1, 1, true, {.by_drafter = true, .spare_slot = spare_slot(i)}});
    }
    if (drafter_chunks_.empty()) return;
    StepPlan& plan = plans_.get(Bucket::of(drafter_chunks_));
    plan.run(drafter_chunks_);
    for (int row = 0; row < std::ssize(drafter_chunks_); ++row) {
      Sequence& sequence = *drafter_chunks_[row].sequence;
      if (sequence.request.on_draft) sequence.request.on_draft(sequence.length(), depth, plan.logits(row));
      if (has_head_) keep_hidden(sequence, plan, row);
      std::optional<int32_t>& trial = trials_[std::ranges::find(chunks, &sequence, &Chunk::sequence) - chunks.begin()];
      if (trial) {
        trial = plan.drawn(row);
      } else {
        propose(sequence, plan.drawn(row));
      }
    }
  }
}

void Speculator::draft(std::span<Chunk> chunks) {
  choose(chunks);
  for (size_t i = 0; i < chunks.size(); ++i) {
    Offer& offer = offers_[i];
    Sequence& sequence = *chunks[i].sequence;
    const bool sits_out = offer.length == 0 && offer.most > 0 && drafter_can_guess(sequence);
    trials_.push_back(sits_out && sequence.draft.until_trial-- <= 0 ? std::optional(-1) : std::nullopt);
    if (offer.length == 0) continue;
    offer.length = scheduler_.reserve_draft(sequence, offer.length);
    if (!offer.by_drafter) copy_ngrams(sequence, offer.length);
  }
  if (has_drafter_) run_drafter(chunks);
  if (std::ranges::all_of(chunks, [](const Chunk& chunk) { return chunk.sequence->draft.size() == 0; })) return;
  for (size_t i = 0; i < chunks.size(); ++i) {
    Chunk& chunk = chunks[i];
    chunk.draft = {.tokens = chunk.sequence->draft.size(), .spare_slot = spare_slot(i)};
    chunk.rows = chunk.count += chunk.draft.tokens;
  }
}

void Speculator::score_drafter(Draft& draft, size_t index, int accepted, int32_t drawn) const {
  if (!trials_.empty() && trials_[index]) {
    const bool hit = trials_[index] == drawn;
    draft.drafter.note(hit);
    const double pause = cost_.drafter_share() / kTrialsShare * trials_.size();
    draft.until_trial = hit && draft.drafter.chance() < kPromisingChance ? 0 : static_cast<int>(pause);
  } else if (offers_.empty() || offers_[index].length == 0 || !offers_[index].by_drafter) {
    draft.drafter.fade(kIdleMemory);
  } else {
    // A token that could not be proposed was drafted in vain too.
    for (int i = 0; i < std::min(accepted + 1, offers_[index].length); ++i) draft.drafter.note(i < accepted);
  }
}

void Speculator::judge(std::span<Chunk> chunks, StepPlan& plan) const {
  int end_row = 0;
  for (size_t i = 0; i < chunks.size(); ++i) {
    end_row += chunks[i].rows;
    if (!chunks[i].draws) continue;
    Sequence& sequence = *chunks[i].sequence;
    Draft& draft = sequence.draft;
    const int first_row = end_row - 1 - draft.size();
    int& accepted = chunks[i].draft.accepted;
    while (accepted < draft.size() && plan.drawn(first_row + accepted) == sequence.tokens[sequence.length() + accepted])
      ++accepted;
    draft.drafted += draft.size();
    if (has_head_) keep_hidden(sequence, plan, first_row + accepted);
    score_drafter(draft, i, accepted, plan.drawn(first_row));
  }
}

StepPlan& Speculator::run(std::span<Chunk> chunks) {
  try {
    offers_.clear();
    trials_.clear();
    if (can_draft(chunks)) draft(chunks);
    StepPlan& plan = plans_.get(Bucket::of(chunks));
    plan.run(chunks);
    judge(chunks, plan);
    withdraw_drafts(chunks);
    return plan;
  } catch (...) {
    withdraw_drafts(chunks);
    throw;
  }
}

}  // namespace skerry
