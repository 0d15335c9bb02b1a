#pragma once

#include <span>
#include <vector>

#include "engine/request.h"
#include "files/metadata.h"
#include "portable/sampling.h"

namespace skerry {

// Turns one request's options and history into the inputs of the sample op. It allocates only when it is made.
class Sampler {
 public:
  struct Limits {
    int vocabulary = 0;
    int length = 0;  // that the sequence can reach
    std::span<const int32_t> end_tokens;
  };

  // An option outside its range is an Error.
  Sampler(const SamplingOptions& options, const Metadata& defaults, const Limits& limits);

  // Brings the penalties to where they stand after `length` tokens. To go back, it needs the tokens that it has seen.
  void observe(std::span<const int32_t> sequence, int length);

  // The randomness depends on the seed and the draw's index alone, and so not on the batch.
  portable::SamplingRow row(int64_t draw) const;

  // A bound on adjustments() that seldom changes, so that one plan serves many steps. It holds for `further` tokens.
  int adjustment_bound(int further = 0) const;
  void write_adjustments(std::span<portable::LogitAdjustment> out) const;

 private:
  struct Entry {
    int32_t token = 0;
    int count = 0;  // within the window
    float bias = 0;
  };

  std::vector<Entry>::iterator entry_for(int32_t token);
  void count(int32_t token, int change);

  portable::SamplingRow row_{};
  uint64_t seed_;
  float repeat_penalty_, presence_penalty_, frequency_penalty_;
  int window_ = 0;  // 0 where nothing is penalised
  int biased_ = 0, observed_ = 0;
  std::vector<Entry> entries_;  // sorted by token
};

}  // namespace skerry
