// The planner's passes, in the order in which they run.
#pragma once

#include "plan/draft.h"

namespace skerry {

// Each attention takes in the norms and the rotation of its q and k.
void fuse_attention(Draft& draft);

// A top-k takes in the softmax of the logits that it chose, and their scales.
void fuse_routing(Draft& draft);

// Expert matmuls take in the norm before them, and the bias, gate, mixing or residual after.
void fuse_experts(Draft& draft, const Fusions& fusions);

// Matmuls of one input join, and take in the norm before them and the bias, gate or residual after.
void fuse_matmuls(Draft& draft, const Fusions& fusions);

// Each node that is still pending becomes a step of its own.
void lower_rest(Draft& draft);

// The step for a pending node, with nothing fused.
Step lower(const Draft& draft, int id);

// Lets scratch tensors share memory where their lifetimes do not meet. Until then, none may overlap another.
void pack_scratch(Schedule& schedule);

}  // namespace skerry
