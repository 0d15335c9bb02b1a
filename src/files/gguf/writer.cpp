#include "files/gguf/writer.h"

#include "base/math.h"
#include "base/overloaded.h"
#include "files/gguf/encoding.h"

namespace skerry::gguf {
namespace {

template <class T>
constexpr uint32_t value_id() {
#define SKERRY_MATCH(id, Known) \
  if (std::is_same_v<T, Known>) return id;
  SKERRY_GGUF_VALUES(SKERRY_MATCH)
#undef SKERRY_MATCH
}

template <class T>
void append(std::string& out, const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    append<uint64_t>(out, value.size());
    out += value;
  } else {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

void append_value(std::string& out, const Metadata::Value& value) {
  const auto scalar = [&]<class T>(const T& item) {
    append(out, value_id<T>());
    append(out, item);
  };
  const auto array = [&]<class T>(const std::vector<T>& items) {
    append(out, kArrayId);
    append(out, value_id<T>());
    append<uint64_t>(out, items.size());
    for (const auto& item : items) append<T>(out, item);
  };
  std::visit(Overloaded{scalar, array}, value);
}

}  // namespace

std::string encode_header(const Metadata& metadata, std::span<const FileTensor> tensors) {
  std::string out(kMagic);
  append<uint32_t>(out, 3);
  append<uint64_t>(out, tensors.size());
  append<uint64_t>(out, metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    append(out, key);
    append_value(out, value);
  }
  uint64_t offset = 0;
  for (const FileTensor& tensor : tensors) {
    append(out, tensor.name);
    append<uint32_t>(out, tensor.shape.rank());
    for (int axis = tensor.shape.rank() - 1; axis >= 0; --axis) append<uint64_t>(out, tensor.shape[axis]);
    append(out, tensor.type);
    append(out, offset);
    offset += round_up(byte_size(tensor.type, tensor.shape.elements()), kDefaultAlignment);
  }
  return out;
}

}  // namespace skerry::gguf
