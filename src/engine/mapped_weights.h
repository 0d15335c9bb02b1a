#pragma once

#include <set>

#include "engine/cache.h"

namespace skerry {

// Of one device's weights, the matrices that stay in their file's pages so that the others fit in `room` bytes.
std::set<const Variable*> weights_to_map(std::vector<Weight> weights, size_t room);

}  // namespace skerry
