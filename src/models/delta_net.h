#pragma once

#include <optional>

#include "models/layers.h"

namespace skerry {

// A gated delta net, with its projections: it mixes tokens through a state of fixed size, in place of attention.
class DeltaNet {
 public:
  enum class Gate { silu, sigmoid };

  DeltaNet(ModelReader& reader, const std::string& prefix, int64_t width, Gate gate);

  // In the last layer tokens mix no further, so only the wanted rows are given.
  Tensor operator()(const Batch& batch, const Tensor& x, bool last) const;

 private:
  DeltaNetState size_;
  int state_;
  Gate activation_;
  float epsilon_;
  std::optional<Linear> mixed_, gate_, out_;
  std::optional<Linear> beta_, decay_;  // the first has both, if they can be joined
  Weight taps_, rates_, decay_bias_, norm_;
};

}  // namespace skerry
