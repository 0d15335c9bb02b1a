#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/model_options.h"
#include "engine/audio_encoder.h"

namespace skerry::cli {

// --mmproj: where a model's audio encoder is.
struct ProjectorChoice {
  std::optional<std::string> name;

  void declare(Options& options);
  // The file that was named; or else the model's own; or else the one that `convert` wrote beside it.
  ModelFile open(const ModelFile& model) const;
  // The same, but a file without an audio encoder is an Error.
  ModelFile open_encoder(const ModelFile& model) const;
};

// --audio and --mmproj.
struct AudioChoice {
  std::vector<std::string> files;
  ProjectorChoice projector;

  void declare(Options& options);
  // Keeps room for the encoder, which a context that is fitted to the memory would take.
  void set_aside(ModelChoice& choice) const;
  // Puts the files' sounds in the place of the prompt's placeholders. A plain text that has none follows them.
  void insert(const Engine& engine, Request& request) const;
};

}  // namespace skerry::cli
