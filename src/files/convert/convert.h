#pragma once

#include <filesystem>

#include "files/convert/mix.h"
#include "files/model_file.h"
#include "files/progress.h"

namespace skerry {

struct Conversion {
  const ModelFile& source;
  const Mix& mix;
  std::filesystem::path output;
};

// Writes each model as one GGUF file, one tensor at a time. After any failure every output is as it was before.
// Progress is in bytes written. `threads` is 0 for one on each usable core.
void convert(const std::vector<Conversion>& conversions, int threads = 0, const Progress& progress = {});

}  // namespace skerry
