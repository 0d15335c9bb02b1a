// The constants of the GGUF container that its reader and its writer share.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace skerry::gguf {

static_assert(std::endian::native == std::endian::little, "numbers are copied to and from files as they are");

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr int64_t kDefaultAlignment = 32;
inline constexpr uint32_t kArrayId = 9;

// The types of metadata values: id, C++ type.
// clang-format off
#define SKERRY_GGUF_VALUES(X)                                                                        \
  X(0, uint8_t) X(1, int8_t) X(2, uint16_t) X(3, int16_t) X(4, uint32_t) X(5, int32_t) X(6, float) \
  X(7, bool) X(8, std::string) X(10, uint64_t) X(11, int64_t) X(12, double)
// clang-format on

}  // namespace skerry::gguf
