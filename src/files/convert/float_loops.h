// Loops over whole tensors, for which the baseline instructions are several times too slow.
#pragma once

#include <cstddef>
#include <span>

namespace skerry {

// Whether every magnitude is below `limit`, which neither infinity nor NaN is.
bool all_below(float limit, std::span<const float> values);

void narrow_to_f16(std::span<const float> values, std::byte* out);
void narrow_to_bf16(std::span<const float> values, std::byte* out);

}  // namespace skerry
