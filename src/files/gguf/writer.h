#pragma once

#include <span>
#include <string>

#include "files/model_file.h"

namespace skerry::gguf {

// All of a version 3 file that comes before its tensor data, less the padding. The tensors must follow in order, each
// starting at a multiple of kDefaultAlignment.
std::string encode_header(const Metadata& metadata, std::span<const FileTensor> tensors);

}  // namespace skerry::gguf
