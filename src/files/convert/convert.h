#pragma once

#include <filesystem>

#include "files/convert/mix.h"
#include "files/model_file.h"
#include "files/progress.h"

namespace skerry {

// Writes the model as one GGUF file, one tensor at a time. After any failure `output` is as it was before. Progress
// is in bytes written. `threads` is 0 for one on each usable core.
void convert(const ModelFile& source, const Mix& mix, const std::filesystem::path& output, int threads = 0,
             const Progress& progress = {});

}  // namespace skerry
