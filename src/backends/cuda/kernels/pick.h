#pragma once

#include "backends/cuda/lowering.h"

namespace skerry::cuda {

// Each pick costs a reduction, so beyond this many a sort is quicker.
inline constexpr int64_t kMostPicks = 64;

void lower_pick(const SortStep& step, Lowering& lowering);

}  // namespace skerry::cuda
