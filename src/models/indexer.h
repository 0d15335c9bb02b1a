#pragma once

#include <optional>

#include "models/layers.h"
#include "models/rotary.h"

namespace skerry {

// Picks the blocks of positions that a token of Qwen4 attends to: the best few whole ones, and the one that is still
// filling. A block's key is made from the mean of its positions' projections.
class Indexer {
 public:
  Indexer(ModelReader& reader, int64_t layer, int64_t width);

  // There is no mask where the whole context is within the budget.
  BlockMask operator()(const Batch& batch, const Tensor& x, const Rotary& rotary, const Tensor& angles) const;

 private:
  int64_t size_;
  int32_t block_;
  int64_t picked_;  // whole blocks
  std::optional<Linear> q_, k_;
  std::optional<RmsNorm> q_norm_, k_norm_;
  int state_;
};

}  // namespace skerry
