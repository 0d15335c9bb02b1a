#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace skerry::jinja {

// Reads JSON as Python does, keeping the order of keys. Every string in it is foreign. Text that is malformed, too
// large or too deep is an Error.
Value from_json(std::string_view json);

}  // namespace skerry::jinja
