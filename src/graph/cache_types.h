// The types that a cache may have.
#pragma once

#include <array>

#include "graph/type.h"

namespace skerry {

inline constexpr std::array kCacheTypes{Type::F16, Type::BF16, Type::Q8_0, Type::Q4_0};

// Any other name is an Error.
Type cache_type_named(std::string_view name);

// Throws an Error that says why, unless keys and values of these types can hold heads of this size.
void check_cache_types(Type keys, Type values, int64_t head_size);

}  // namespace skerry
