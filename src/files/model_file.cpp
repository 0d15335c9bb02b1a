#include "files/model_file.h"

#include <algorithm>

#include "files/gguf/reader.h"
#include "files/safetensors/checkpoint.h"

namespace skerry {

const FileTensor* ModelFile::find(std::string_view name) const {
  const auto tensor = std::ranges::find(tensors, name, &FileTensor::name);
  return tensor == tensors.end() ? nullptr : &*tensor;
}

ModelFile open_model_file(const std::filesystem::path& path) {
  return std::filesystem::is_directory(path) ? safetensors::open_checkpoint(path) : gguf::open(path);
}

}  // namespace skerry
