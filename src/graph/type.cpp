#include "graph/type.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <vector>

namespace skerry {
namespace {

std::string lower_case(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(c));
  return name;
}

}  // namespace

std::span<const TypeInfo> all_types() {
#define SKERRY_ENTRY(Format) \
  {Type::Format, lower_case(#Format), portable::Format::kWeights, sizeof(portable::Format::Block)},
  static const std::vector<TypeInfo> types = {SKERRY_FORMATS(SKERRY_ENTRY){Type::I32, "i32", 1, sizeof(int32_t)}};
  return types;
}

const TypeInfo& info(Type type) { return *std::ranges::find(all_types(), type, &TypeInfo::type); }

std::optional<Type> type_from_id(int64_t id) {
  for (const TypeInfo& known : all_types()) {
    if (static_cast<int64_t>(known.type) == id) return known.type;
  }
  return std::nullopt;
}

std::string_view format_as(Type type) { return info(type).name; }

void fail_not_a_format(Type type) { fail("expected a weight format, got {}", format_as(type)); }

size_t byte_size(Type type, int64_t count) { return count / info(type).block_weights * info(type).block_bytes; }

void unpack(Type type, const void* blocks, std::span<float> out) {
  visit_format(type, [&]<class Format>(Format) {
    for (size_t b = 0; b < out.size() / Format::kWeights; ++b) {
      typename Format::Block block;  // copied, since a file need not align it
      std::memcpy(&block, static_cast<const char*>(blocks) + b * sizeof block, sizeof block);
      for (int i = 0; i < Format::kWeights; ++i) out[b * Format::kWeights + i] = portable::unpack<Format>(block, i);
    }
  });
}

}  // namespace skerry
