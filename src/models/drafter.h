#pragma once

#include "models/model.h"

namespace skerry {

// The part of a model that guesses the tokens to come. Its weights and states are the last in the model's spec, and its
// states follow the same sequences, so they share the cache's pages, prefixes and snapshots.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // A head takes, at each position, the model's hidden state there and the token after it. Any other drafter is a
  // model of its own, which takes each position's token.
  virtual bool is_head() const = 0;

  // Brings its states up to date with a step of the model. A head gets every token's hidden state and next token.
  virtual void follow(const Batch& batch, const Tensor& hidden, const Tensor& next_tokens) const = 0;

  // A step of the drafter alone. A head that goes further takes its own hidden state in place of the model's.
  virtual Prediction draft(const Batch& batch, const Tensor& hidden) const = 0;

  size_t first_weight = 0;  // its own, in the spec
};

// One model, of which `smaller` is the drafter. They have the same tokens, though their matrices may be padded
// differently.
std::unique_ptr<Model> with_drafter(std::unique_ptr<Model> model, std::unique_ptr<Model> smaller);

}  // namespace skerry
