#pragma once

#include <filesystem>

#include "files/model_file.h"

namespace skerry::safetensors {

// A folder that `transformers` saved, in GGUF's keys, tensor names and row order.
ModelFile open_checkpoint(const std::filesystem::path& folder);

// Throws if the folder's config.json would be refused. It needs no other file.
void require_supported(const std::filesystem::path& folder);

}  // namespace skerry::safetensors
