#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace skerry {

// GCC 12's ranges::copy would take const bytes one at a time.
inline void copy_bytes(std::span<const std::byte> from, void* to) {
  std::copy(from.begin(), from.end(), static_cast<std::byte*>(to));
}

}  // namespace skerry
