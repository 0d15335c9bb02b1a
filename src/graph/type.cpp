#include "graph/type.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <vector>

#include "graph/kept_form.h"

namespace skerry {
namespace {

std::string lower_case(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(c));
  return name;
}

template <class Format>
TypeInfo describe(const char* name) {
  using Form = KeptForm<Format>;
  constexpr int64_t kBytes = sizeof(typename Format::Block);
  TypeInfo described{Type{Format::kId}, lower_case(name), Form::kWeights, kBytes, kBytes};
  if constexpr (Form::kQuantised && !OnGrid<Form>) described.resident_block_bytes = Form::kBytes;
  return described;
}

template <class Format, class Form = typename Format::Form>
void unpack_block(const typename Format::Block& block, float* out) {
  if constexpr (Form::kQuantised) {
    const typename Form::Header header = Format::header(block);
    for (int first = 0; first < Form::kWeights; first += Form::kGroup) {
      const portable::Scales scales = Form::scales(header, first / Form::kGroup);
      for (int i = first; i < first + Form::kGroup; ++i) out[i] = Form::weight(scales, Format::code(block, i));
    }
  } else {
    *out = Format::value(block);
  }
}

}  // namespace

std::span<const TypeInfo> all_types() {
#define SKERRY_ENTRY(Format) describe<portable::Format>(#Format),
  static const std::vector<TypeInfo> types = {SKERRY_FORMATS(SKERRY_ENTRY){Type::I32, "i32", 1, 4, 4}};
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

size_t resident_size(Type type, int64_t count) {
  return count / info(type).block_weights * info(type).resident_block_bytes;
}

void unpack(Type type, const void* blocks, std::span<float> out) {
  visit_format(type, [&]<class Format>(Format) {
    constexpr int kWeights = Format::Form::kWeights;
    for (size_t b = 0; b < out.size() / kWeights; ++b) {
      typename Format::Block block;  // copied, since a file need not align it
      std::memcpy(&block, static_cast<const char*>(blocks) + b * sizeof block, sizeof block);
      unpack_block<Format>(block, &out[b * kWeights]);
    }
  });
}

}  // namespace skerry
