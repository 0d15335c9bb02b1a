#include "files/model_file.h"

#include <algorithm>

#include "files/gguf/reader.h"
#include "files/ollama/dialect.h"
#include "files/ollama/store.h"
#include "files/safetensors/checkpoint.h"

namespace skerry {

const FileTensor* ModelFile::find(std::string_view name) const {
  const auto tensor = std::ranges::find(tensors, name, &FileTensor::name);
  return tensor == tensors.end() ? nullptr : &*tensor;
}

ModelFile open_model_file(const std::filesystem::path& path) try {
  if (std::filesystem::is_directory(path)) return safetensors::open_checkpoint(path);
  if (ollama::is_manifest(path)) return ollama::open_manifest(path);
  ModelFile model = gguf::open(path);
  ollama::translate_dialect(model);
  return model;
} catch (const std::filesystem::filesystem_error& error) {
  fail("cannot read {}: {}", error.path1().empty() ? path.string() : error.path1().string(), error.code().message());
}

}  // namespace skerry
