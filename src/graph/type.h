#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "registry/formats.h"

namespace skerry {

// Element types: the weight formats, and I32 for indices. The values are GGUF's type ids.
enum class Type : int32_t {
#define SKERRY_ENTRY(Format) Format = portable::Format::kId,
  SKERRY_FORMATS(SKERRY_ENTRY)
#undef SKERRY_ENTRY
      I32 = 26,
};

template <class Form>
concept OnGrid = !std::is_void_v<typename Form::Grid>;

struct TypeInfo {
  Type type;
  std::string name;  // in lower case, such as "q4_k"
  int64_t block_weights;
  int64_t block_bytes;
  int64_t resident_block_bytes;  // the most, once a back end has repacked it for matmul
};

std::span<const TypeInfo> all_types();
const TypeInfo& info(Type type);
std::optional<Type> type_from_id(int64_t id);
std::string_view format_as(Type type);

// Bytes that `count` elements take. `count` is a multiple of the block.
size_t byte_size(Type type, int64_t count);

// The same for a Use::matmul variable on a device, before any padding.
size_t resident_size(Type type, int64_t count);

// Widens whole blocks of a weight format, one float for each element of `out`.
void unpack(Type type, const void* blocks, std::span<float> out);

// Out of line: with clang, a message formatted here would stop later files from formatting a Type.
[[noreturn]] void fail_not_a_format(Type type);

// Calls visitor(portable::Q4_K{}) for Type::Q4_K, and so on.
template <class Visitor>
decltype(auto) visit_format(Type type, Visitor&& visitor) {
  switch (type) {
#define SKERRY_ENTRY(Format) \
  case Type::Format:         \
    return visitor(portable::Format{});
    SKERRY_FORMATS(SKERRY_ENTRY)
#undef SKERRY_ENTRY
    default:
      fail_not_a_format(type);
  }
}

// Calls visitor(portable::Q4_K::Form{}), and so on. A generic visitor is compiled once for all formats of a form.
template <class Visitor>
decltype(auto) visit_form(Type type, Visitor&& visitor) {
  return visit_format(type, [&]<class Format>(Format) { return visitor(typename Format::Form{}); });
}

}  // namespace skerry
