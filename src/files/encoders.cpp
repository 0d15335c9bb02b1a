#include "files/encoders.h"

namespace skerry {

bool is_audio_tensor(std::string_view name) { return name.starts_with("a.") || name.starts_with("mm.a."); }

bool is_encoder_tensor(std::string_view name) {
  return name.starts_with("a.") || name.starts_with("v.") || name.starts_with("mm.");
}

std::optional<ModelFile> take_encoders(ModelFile& model) {
  if (model.metadata.find<std::string>("general.architecture") == "clip") return std::nullopt;
  ModelFile projector{model.path};
  for (const auto& [key, value] : model.metadata.entries()) {
    if (key.starts_with("clip.")) projector.metadata.set(key, value);
  }
  for (const auto& [key, value] : projector.metadata.entries()) model.metadata.erase(key);
  for (const FileTensor& tensor : model.tensors) {
    if (is_audio_tensor(tensor.name)) projector.tensors.push_back(tensor);
  }
  std::erase_if(model.tensors, [](const FileTensor& tensor) { return is_encoder_tensor(tensor.name); });
  if (projector.tensors.empty()) return std::nullopt;
  projector.metadata.set("general.architecture", std::string("clip"));
  projector.metadata.set("general.type", std::string("mmproj"));
  return projector;
}

}  // namespace skerry
