// The progress bar of the commands, for any program that loads a model.
#pragma once

#include <chrono>

#include "files/progress.h"

namespace skerry {

enum class ProgressUnit { bytes, items };

// Draws a bar on standard error for each label in turn, if that is a terminal. The last bar ends with the callback.
// Work that is done within `delay` of its first report shows nothing.
Progress progress_bar(ProgressUnit unit = ProgressUnit::bytes,
                      std::chrono::milliseconds delay = std::chrono::milliseconds(500));

}  // namespace skerry
