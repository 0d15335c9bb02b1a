// The models that Ollama has pulled or created. Its store is only ever read.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "files/hub.h"
#include "files/model_file.h"

namespace skerry::ollama {

// The manifest of [[host/]namespace/]name[:tag], in any case.
std::optional<std::filesystem::path> find_manifest(std::string_view name);

// Those whose weights are there, in GGUF.
std::vector<CachedModel> stored_models();

bool is_manifest(const std::filesystem::path& path);

// The manifest's weights, with its template, system prompt, messages and parameters under the keys of
// files/preset_keys.h.
ModelFile open_manifest(const std::filesystem::path& path);

}  // namespace skerry::ollama
