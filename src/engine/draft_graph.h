// What drafting adds to the graph of a step, and the inputs that it takes.
#pragma once

#include <span>

#include "models/model.h"

namespace skerry {

struct Bucket;
struct Chunk;

// With more sequences than this, a step drafts nothing.
inline constexpr int kMaxDraftingSequences = 32;

// Recurrent state cannot be wound back. So a step that checks drafts leaves its state in spare slots, and once it has
// sampled, runs each delta net again, without its matrices, over the tokens that were accepted.
class DraftTensors {
 public:
  // The model's step, or its drafter's.
  Prediction predict(const Model& model, Batch& batch, const Bucket& bucket);

  // Ends a step of the model. `drawn` is absent where nothing is.
  void finish(const Model& model, const Batch& batch, const Bucket& bucket, const Tensor& drawn);

  // Whether the engine needs the hidden state of each row.
  bool wants_hidden() const { return wants_hidden_; }
  // How far a step's tokens lie past its positions.
  int token_shift() const { return hidden_ ? 1 : 0; }

  template <class AnyPlan>
  void write(AnyPlan& plan, std::span<const Chunk> chunks) const {
    if (hidden_) write_hidden(plan.template input<float>(hidden_), chunks);
    if (known_next_) write_known_next(plan.template input<int32_t>(known_next_), chunks);
    if (next_sources_) write_next_sources(plan.template input<int32_t>(next_sources_), chunks);
    if (!kept_slots_) return;
    write_checks(plan.template input<float>(expected_), plan.template input<float>(depends_),
                 plan.template input<int32_t>(kept_slots_), chunks);
  }

 private:
  struct DeltaNetCall {
    DeltaNetInputs inputs;
    DeltaNetWeights weights;
    RecurrentState state;
  };

  Tensor next_tokens(const Batch& batch, const Bucket& bucket, const Tensor& drawn);
  void keep_accepted(const Batch& batch, const Bucket& bucket, const Tensor& drawn);

  void write_hidden(std::span<float> out, std::span<const Chunk> chunks) const;
  static void write_known_next(std::span<int32_t> out, std::span<const Chunk> chunks);
  static void write_next_sources(std::span<int32_t> out, std::span<const Chunk> chunks);
  static void write_checks(std::span<float> expected, std::span<float> depends, std::span<int32_t> slots,
                           std::span<const Chunk> chunks);

  bool wants_hidden_ = false;
  Tensor every_hidden_;  // of a model with a head
  std::vector<DeltaNetCall> delta_nets_;

  Tensor hidden_;        // [tokens, width], for a head's own step
  Tensor known_next_;    // I32 [tokens]: the token after each, where the sequence has it
  Tensor next_sources_;  // I32 [tokens]: indices into those, and then into the tokens that are drawn
  Tensor expected_;      // [tokens]: the drafted token that follows each
  Tensor depends_;       // [tokens, tokens]: 1 where a row's token is accepted only if a column's draws as expected
  Tensor kept_slots_;    // I32 [sequences, 2]
};

}  // namespace skerry
