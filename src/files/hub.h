#pragma once

#include <filesystem>
#include <string_view>

#include "files/progress.h"

namespace skerry {

// The path to give open_model_file() for a local path, or for a hub name: `owner/repo` or `owner/repo:quant`. A model
// that is complete in the Hugging Face cache is used without the network, and any other is downloaded there.
std::filesystem::path resolve_model(std::string_view name, const Progress& progress = {});

}  // namespace skerry
