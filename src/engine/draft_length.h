// Chooses the drafts that should give the most tokens a second.
#pragma once

#include <array>
#include <span>

#include "engine/fit.h"

namespace skerry {

// Estimates the time of a decoding step, as the bytes that a CPU could read in it.
class DecodeCost {
 public:
  struct Load {
    int sequences = 0;
    int64_t positions = 0;  // that they have in the cache, together
  };

  DecodeCost(const Model& model, const Fit& fit);

  // With so many tokens in all, for which a drafter takes `drafter_steps`.
  double operator()(const Load& load, int tokens, int drafter_steps) const;

  double drafter_share() const { return drafter_share_; }

 private:
  void add_weights(const Model& model, const Fit& fit);
  void add_states(const ModelSpec& spec, const Fit& fit);

  double expert_share_ = 1;                     // that one token reads
  double shared_ = 0, experts_ = 0;             // reading the weights
  double token_ = 0;                            // the products of one more token
  double position_ = 0, drafted_position_ = 0;  // attending to one, for a sequence and for each token of its draft
  double state_ = 0;                            // a sequence's recurrent state
  double rolling_back_ = 0;                     // in a step that can, whatever its size
  double drafter_share_ = 0;                    // of a plain step, for one of the drafter's
  bool drafter_was_asked_for_;
};

// What one sequence could draft.
struct Offer {
  std::array<float, EngineOptions::kMaxDraftTokens> chances{};  // that each token is accepted
  int most = 0;
  bool by_drafter = false;  // or else from the context
  int length = 0;           // as chosen
};

// Sets the offers' lengths, for a step of at most so many tokens. There is one offer for each sequence.
void choose_lengths(std::span<Offer> offers, const DecodeCost& cost, const DecodeCost::Load& load, int most_tokens);

}  // namespace skerry
