#include "models/drafter.h"

#include <algorithm>
#include <limits>

namespace skerry {
namespace {

class Pair : public Model, Drafter {
 public:
  Pair(std::unique_ptr<Model> model, std::unique_ptr<Model> smaller)
      : model_(std::move(model)), smaller_(std::move(smaller)) {
    const ModelSpec& added = smaller_->spec();
    require(!added.bidirectional, "an encoder cannot draft");
    require(added.lookup.width == 0, "a model with n-gram embeddings cannot draft for another");
    spec_ = model_->spec();
    first_weight = spec_.weights.size();
    for (const Weight& weight : added.weights) spec_.weights.emplace_back(weight)->name.insert(0, "draft.");
    std::ranges::copy(added.states, std::back_inserter(spec_.states));
  }

  Prediction predict(const Batch& batch) const override { return model_->predict(batch); }
  const Drafter* drafter() const override { return this; }
  bool is_head() const override { return false; }
  void follow(const Batch& batch, const Tensor&, const Tensor&) const override { run_smaller(batch); }

  Prediction draft(const Batch& batch, const Tensor&) const override {
    const Tensor logits = run_smaller(batch).logits;
    const int64_t rows = logits.shape()[0], missing = spec_.vocabulary - logits.shape()[1];
    if (missing <= 0) return {.logits = missing == 0 ? logits : slice(logits, 1, 0, spec_.vocabulary)};
    const Tensor never = fill(logits.graph(), {rows, missing}, -std::numeric_limits<float>::infinity());
    return {.logits = concat(logits, never, 1)};
  }

 private:
  Prediction run_smaller(Batch batch) const {
    batch.states.erase(batch.states.begin(), batch.states.begin() + std::ssize(model_->spec().states));
    batch.embedded = {};  // those rows have the other model's width
    return smaller_->predict(batch);
  }

  std::unique_ptr<Model> model_, smaller_;
};

}  // namespace

std::unique_ptr<Model> with_drafter(std::unique_ptr<Model> model, std::unique_ptr<Model> smaller) {
  return std::make_unique<Pair>(std::move(model), std::move(smaller));
}

}  // namespace skerry
