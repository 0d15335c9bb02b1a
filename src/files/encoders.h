// The encoders of sound and images. They come in a projector file of their own, or beside the text model's tensors.
#pragma once

#include <optional>
#include <string_view>

#include "files/model_file.h"

namespace skerry {

bool is_audio_tensor(std::string_view name);
bool is_encoder_tensor(std::string_view name);

bool has_audio_encoder(const ModelFile& file);

// Adds a projector file's audio encoder, if it has one.
void add_audio_encoder(const ModelFile& projector, ModelFile& model);

// Where `convert` writes the projector file that goes with a GGUF file.
std::filesystem::path projector_path(const std::filesystem::path& model);

// Takes every encoder out of a file that also holds a text model, and gives the audio encoder as a projector file.
std::optional<ModelFile> take_encoders(ModelFile& model);

}  // namespace skerry
