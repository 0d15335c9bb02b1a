#pragma once

#include "models/layers.h"
#include "models/rotary.h"

namespace skerry {

// Embeddings, layers that share one rotation, a norm and the head. A layer takes (batch, x, angles, is the last).
template <class Layer>
class LayerStack : public Model {
 public:
  LayerStack(ModelReader& reader, int64_t width, Rotary rotary)
      : vocabulary_(reader, width), rotary_(std::move(rotary)), norm_(reader, "output_norm", width) {}

  Prediction predict(const Batch& batch) const override {
    const Tensor angles = rotary_.table(batch);
    Tensor x = vocabulary_.embed(batch);
    for (const Layer& layer : layers) x = layer(batch, x, angles, &layer == &layers.back());
    return vocabulary_.predict(batch, norm_(batch, x));
  }

  std::vector<Layer> layers;

 protected:
  Vocabulary vocabulary_;
  Rotary rotary_;
  RmsNorm norm_;
};

}  // namespace skerry
