// For the harnesses of model files, which work in the current folder.
#pragma once

#include <fstream>

#include "files/model_file.h"
#include "files/tokenizer_keys.h"
#include "fuzz/harness.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry::fuzz {

// An empty content leaves no file.
inline void put_file(const std::filesystem::path& path, std::string_view content) {
  std::filesystem::remove(path);
  if (!content.empty()) std::ofstream(path, std::ios::binary) << content;
}

inline void use_model(const ModelFile& model) {
  for (const FileTensor& tensor : model.tensors) {
    const HostTensor values = tensor.read();
    check(values.type == tensor.type && values.shape == tensor.shape, "a tensor is read as it was listed");
    check(values.shape.elements() > 0 && values.bytes.size() == byte_size(values.type, values.shape.elements()),
          "a tensor has the bytes that its shape needs");
  }
  if (!model.metadata.contains(tokenizer_keys::kModel)) return;
  const Tokenizer tokenizer(model.metadata);
  tokenizer.decode(tokenizer.encode("<s>ab a  b<a> 12\n\u00E9\u4E2D\xE6\xAD", {true, true}));
}

}  // namespace skerry::fuzz
