#pragma once

#include "backends/cuda/lowering.h"

namespace skerry::cuda {

void lower(const DeltaNetStep& step, Lowering& lowering);

}  // namespace skerry::cuda
