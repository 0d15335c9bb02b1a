#include "files/encoders.h"

#include <algorithm>

#include "base/log.h"

namespace skerry {

bool is_audio_tensor(std::string_view name) { return name.starts_with("a.") || name.starts_with("mm.a."); }

bool is_encoder_tensor(std::string_view name) {
  return name.starts_with("a.") || name.starts_with("v.") || name.starts_with("mm.");
}

bool has_audio_encoder(const ModelFile& file) {
  return std::ranges::any_of(file.tensors, is_audio_tensor, &FileTensor::name);
}

void add_audio_encoder(const ModelFile& projector, ModelFile& model) {
  if (!has_audio_encoder(projector) || has_audio_encoder(model)) return;
  for (const auto& [key, value] : projector.metadata.entries()) {
    if (key.starts_with("clip.") && key.find("vision") == std::string::npos) model.metadata.set(key, value);
  }
  for (const FileTensor& tensor : projector.tensors) {
    if (is_audio_tensor(tensor.name)) model.tensors.push_back(tensor);
  }
}

std::filesystem::path projector_path(const std::filesystem::path& model) {
  return model.parent_path() / ("mmproj-" + model.filename().string());
}

std::optional<ModelFile> take_encoders(ModelFile& model) {
  if (model.find("token_embd.weight") == nullptr) return std::nullopt;
  ModelFile projector{model.path};
  add_audio_encoder(model, projector);
  for (const auto& [key, value] : projector.metadata.entries()) model.metadata.erase(key);
  const size_t taken =
      std::erase_if(model.tensors, [](const FileTensor& tensor) { return is_encoder_tensor(tensor.name); });
  if (taken > projector.tensors.size()) log(LogLevel::warn, "the model's vision encoder is left out");
  if (projector.tensors.empty()) return std::nullopt;
  projector.metadata.set("general.architecture", std::string("clip"));
  projector.metadata.set("general.type", std::string("mmproj"));
  return projector;
}

}  // namespace skerry
