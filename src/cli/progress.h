#pragma once

#include <string>

#include "files/progress.h"

namespace skerry {

enum class ProgressUnit { bytes, items };

// Draws a bar on standard error for each label in turn, if that is a terminal. The last bar ends with the callback.
Progress progress_bar(ProgressUnit unit = ProgressUnit::bytes);

// Such as "270 MB".
std::string format_bytes(int64_t bytes);

}  // namespace skerry
