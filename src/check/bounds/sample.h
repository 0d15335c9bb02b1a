#pragma once

#include "backends/reference/kernels.h"

namespace skerry::check {

// Whether a right device could draw `token` for a row: it is the reference's, or differs only through a near-tie in
// the race or at the edge of top_p or min_p.
bool could_draw(const SampleStep& step, reference::Memory& memory, int64_t row, int32_t token);

}  // namespace skerry::check
