#pragma once

#include <chrono>

#include "files/progress.h"

namespace skerry::cli {

enum class ProgressUnit { bytes, items };

// Draws a bar on standard error for each label in turn, if that is a terminal. The last bar ends with the callback.
// Work that is done within `delay` of its first report shows nothing.
Progress progress_bar(ProgressUnit unit = ProgressUnit::bytes,
                      std::chrono::milliseconds delay = std::chrono::milliseconds(500));

}  // namespace skerry::cli
