#pragma once

#include <cstddef>
#include <string>

namespace skerry {

std::string format_bytes(size_t bytes);  // "1.50 GiB"

}  // namespace skerry
