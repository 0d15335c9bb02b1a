#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "files/metadata.h"
#include "graph/host_tensor.h"

namespace skerry {

struct FileTensor {
  std::string name;
  Type type = Type::F32;
  Shape shape;  // outermost first, the reverse of the order in a GGUF header
  // Maps the values, or computes them where a checkpoint differs from GGUF. It keeps the file open by itself.
  std::function<HostTensor()> read;
};

// A model as GGUF describes it, whatever it is stored as: the same keys, tensor names and row order.
struct ModelFile {
  std::filesystem::path path;
  Metadata metadata;
  std::vector<FileTensor> tensors;

  const FileTensor* find(std::string_view name) const;
};

// Opens a GGUF file, the first of its shards, a folder of Hugging Face safetensors, or a manifest of Ollama's. It reads
// headers only. Any fault is an Error that names the file.
ModelFile open_model_file(const std::filesystem::path& path);

}  // namespace skerry
