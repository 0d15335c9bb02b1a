#pragma once

#include "files/progress.h"

namespace skerry::cli {

enum class ProgressUnit { bytes, items };

// Draws a bar on standard error for each label in turn, if that is a terminal. The last bar ends with the callback.
Progress progress_bar(ProgressUnit unit = ProgressUnit::bytes);

}  // namespace skerry::cli
