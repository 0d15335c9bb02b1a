#pragma once

#include <charconv>

namespace skerry {

// std::from_chars for a double, which Apple's C++ library lacks before macOS 26.
std::from_chars_result parse_double(const char* first, const char* last, double& value);

}  // namespace skerry
