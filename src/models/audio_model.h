#pragma once

#include <memory>

#include "models/model.h"

namespace skerry {

// Turns sound into rows that a text model takes in place of tokens. Like a Model, it only builds a graph.
class AudioModel {
 public:
  struct Spec {
    int rate = 0;                       // samples a second
    int64_t shortest = 0, longest = 0;  // in samples: what one graph takes
    int64_t width = 0;                  // of a row
    // A chat template writes the placeholder. The rows go between the opener and the closer.
    const char *opener = "", *placeholder = "", *closer = "";
    std::vector<Weight> weights;
  };

  struct Encoded {
    Tensor features, rows;
  };

  virtual ~AudioModel() = default;

  virtual Encoded encode(const Tensor& samples) const = 0;
  const Spec& spec() const { return spec_; }

 protected:
  Spec spec_;
};

// From a projector file, or from one that also holds the text model. Any fault is an Error that names the file.
std::unique_ptr<AudioModel> read_audio_model(const ModelFile& file);

}  // namespace skerry
