#pragma once

#include "plan/draft.h"

namespace skerry {

// If `x` is rms_norm(y) * weight along its last axis, only the step's `reads` reads need it and the step takes y's
// layout, covers those two nodes, replaces `x` with y in the same shape, and gives the norm. Otherwise it gives an
// absent one.
FusedNorm absorb_norm(Draft& draft, Tensor& x, size_t reads, bool (*step_takes)(const Tensor&));

// The same for the x of a matmul or of experts, where all its readers are such products: each of their steps then
// computes the norm for itself.
FusedNorm absorb_shared_norm(Draft& draft, Tensor& x, const Fusions& fusions);

}  // namespace skerry
