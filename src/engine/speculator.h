// Runs a batch with drafted tokens after its own. The model draws a token at each of their positions, just as it would
// have in as many steps, and a drafted token is accepted if it is the one that was drawn. So a draft changes how soon
// tokens come, and not which.
#pragma once

#include "engine/draft_length.h"
#include "engine/scheduler.h"
#include "engine/step_plan.h"

namespace skerry {

class Speculator {
 public:
  Speculator(const Model& model, const EngineOptions& options, DecodeCost cost, const CacheLayout& layout,
             Scheduler& scheduler, PlanCache& plans);

  // Gives a sequence that can reach this length what it needs to draft without allocating.
  void prepare(Sequence& sequence, int prompt, int longest) const;

  // A chunk that gets a draft grows by it, and afterwards says how much was accepted. Sequences keep their tokens.
  StepPlan& run(std::span<Chunk> chunks);

 private:
  bool can_draft(std::span<const Chunk> chunks) const;
  Offer offer(Sequence& sequence) const;
  bool drafter_can_guess(const Sequence& sequence) const;
  void choose(std::span<const Chunk> chunks);
  void copy_ngrams(Sequence& sequence, int length) const;
  void run_drafter(std::span<const Chunk> chunks);
  void draft(std::span<Chunk> chunks);
  void score_drafter(Draft& draft, size_t index, int accepted, int32_t drawn) const;
  void judge(std::span<Chunk> chunks, StepPlan& plan) const;
  int32_t spare_slot(size_t index) const;

  const ModelSpec& spec_;
  EngineOptions options_;
  bool uses_ngrams_, has_drafter_, has_head_;
  DecodeCost cost_;
  CacheLayout layout_;
  Scheduler& scheduler_;
  PlanCache& plans_;
  std::vector<Offer> offers_;                   // for each chunk; empty in a step that cannot draft
  std::vector<std::optional<int32_t>> trials_;  // likewise: the drafter's guess, where it is only scored
  std::vector<Chunk> drafter_chunks_;
};

}  // namespace skerry
