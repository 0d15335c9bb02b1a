#pragma once

#include <cstddef>
#include <span>

#include "graph/type.h"

namespace skerry {

// Narrows whole rows to a format that a mix uses: the inverse of unpack(). `importance` has one positive number for
// each column, which says how much its squared error counts. A value that the format cannot hold is an Error.
void quantise(Type type, std::span<const float> rows, std::span<const float> importance, std::byte* out);

}  // namespace skerry
