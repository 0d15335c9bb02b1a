// The encoders of sound and images. They come in a projector file of their own, or beside the text model's tensors.
#pragma once

#include <optional>
#include <string_view>

#include "files/model_file.h"

namespace skerry {

bool is_audio_tensor(std::string_view name);
bool is_encoder_tensor(std::string_view name);

// Takes every encoder out of a file that also holds a text model, and gives the audio encoder as a projector file.
std::optional<ModelFile> take_encoders(ModelFile& model);

}  // namespace skerry
