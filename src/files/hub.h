#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "files/progress.h"

namespace skerry {

// The path to give open_model_file() for a local path, a name in Ollama's store, or a hub name: `owner/repo` or
// `owner/repo:quant`. A model that is complete in the Hugging Face cache is used without the network, and any other is
// downloaded there.
std::filesystem::path resolve_model(std::string_view name, const Progress& progress = {});

// Whether resolve_model() may ask the hub for it.
bool is_hub_name(std::string_view name);

// As resolve_model() for a hub name, but it always asks the hub for the newest revision.
std::filesystem::path pull_model(std::string_view name, const Progress& progress = {});

struct CachedModel {
  std::string name;    // as resolve_model() takes it
  std::string format;  // "gguf", "safetensors" or "ollama"
  int64_t bytes;
  std::filesystem::path path;
};

// The models that are complete in the cache, and then those in Ollama's store.
std::vector<CachedModel> cached_models();

}  // namespace skerry
