#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "models/audio_model.h"
#include "plan/describe.h"

namespace skerry {

// Lets an engine's model hear. It runs on the engine's device, so only the thread that steps the engine may use it.
class AudioEncoder {
 public:
  using Rows = std::shared_ptr<const std::vector<float>>;

  // `file` is a projector file, or the engine's own if that holds the encoder. Weights are loaded at the first use.
  AudioEncoder(const Engine& engine, const ModelFile& file);

  int rate() const { return model_->spec().rate; }  // for decode_audio()

  // Loads the weights now, and the working memory of the longest piece.
  void load() const;

  // One channel at that rate. A sound that is longer than the encoder was trained for goes through it in pieces.
  Rows encode(std::span<const float> samples) const;

  // The token that a chat template writes for a part {"type": "audio"} of a message.
  int32_t placeholder() const { return placeholder_; }

  // Puts each clip in the place of a placeholder in the request's prompt, in order. Unequal counts are an Error.
  void insert(std::span<const Rows> clips, Request& request) const;

 private:
  std::unique_ptr<AudioModel> model_;
  std::shared_ptr<Device> device_;
  int32_t opener_, placeholder_, closer_;
};

// What an encoder takes on a device, found without one.
Footprint audio_footprint(const ModelFile& file, const Fusions& fusions);

}  // namespace skerry
