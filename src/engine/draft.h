// What a sequence knows of its drafts. All of it follows from the sequence's own tokens, and nothing from a clock, so a
// request runs the same steps each time.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/constraint.h"

namespace skerry {

// How often guesses of some kind have lately been right.
class HitRate {
 public:
  explicit HitRate(float expected) : expected_(expected) {}

  float chance() const { return (hits_ + kPriorTrials * expected_) / (trials_ + kPriorTrials); }

  void note(bool hit) {
    fade(kMemory);
    hits_ += hit ? 1 : 0;
    ++trials_;
  }

  // Keeps this share of the evidence.
  void fade(float share) {
    hits_ *= share;
    trials_ *= share;
  }

 private:
  static constexpr float kPriorTrials = 3, kMemory = 0.97f;

  float expected_, hits_ = 0, trials_ = 0;
};

// Finds where the end of a text has appeared before, and guesses that the same will follow. Every guess is scored,
// whether or not it was drafted, so learning how well this works costs no step anything.
class NgramMatcher {
 public:
  // The first `prompt` tokens are known, and the text may reach `longest`.
  void start(int prompt, int longest);

  // Takes in the tokens that are new. Each costs a bounded time.
  void extend(std::span<const int32_t> tokens);

  // Where the guessed tokens start in the text, or 0 if there is no guess.
  int source() const { return source_; }

  // That the guess's token of this index is right, if all before it are.
  float chance(int index) const { return rates_[grade(matched_ + index)].chance(); }

 private:
  static size_t grade(int matched);
  int32_t& latest(std::span<const int32_t> tokens, int end);
  void search(std::span<const int32_t> tokens);

  // Chains of the positions that follow a pair of tokens, by its hash, and the latest first. 0 ends one.
  std::vector<int32_t> latest_, earlier_;
  int prompt_ = 0, source_ = 0, matched_ = 0;
  // By the length of the match: 2, 3 to 4, 5 to 8, 9 to 16, and more.
  std::array<HitRate, 5> rates_{HitRate(0.2f), HitRate(0.4f), HitRate(0.6f), HitRate(0.8f), HitRate(0.9f)};
};

struct Draft {
  // The sequence's constraint after each token of the draft that is under way. Those tokens end the sequence's list.
  std::vector<Constraint> constraints;
  std::vector<float> hidden;  // for a head: the state from which the last token was drawn; empty if it was not kept
  NgramMatcher ngrams;
  HitRate drafter{0.8f};
  int until_trial = 0;            // the steps after which a drafter that sits out makes a guess that is only scored
  int drafted = 0, accepted = 0;  // in all

  int size() const { return static_cast<int>(constraints.size()); }
};

}  // namespace skerry
