#pragma once

#include <string>
#include <string_view>

namespace skerry {

// Text that cannot drive a terminal. Line feeds and tabs stay, carriage returns go, and any other control character
// becomes a symbol, such as ␛.
std::string with_visible_controls(std::string_view text);

}  // namespace skerry
