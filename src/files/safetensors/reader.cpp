#include "files/safetensors/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "files/file_checks.h"
#include "files/json.h"

namespace skerry::safetensors {
namespace {

using nlohmann::json;

std::vector<uint64_t> sizes_in(const json& entry, const char* field, std::string_view tensor) {
  const json& list = json_member(entry, field);
  if (!list.is_array() || !std::ranges::all_of(list, &json::is_number_unsigned)) {
    fail("the {} of tensor {} should be a list of sizes", field, in_quotes(tensor));
  }
  return list.get<std::vector<uint64_t>>();
}

Type type_in(const json& entry, std::string_view tensor) {
  if (!json_member(entry, "dtype").is_string()) fail("tensor {} has no dtype", in_quotes(tensor));
  const std::string name = json_text(entry, "dtype");
  if (name == "F32") return Type::F32;
  if (name == "F16") return Type::F16;
  if (name == "BF16") return Type::BF16;
  if (name == "U8" && (tensor.ends_with("_blocks") || tensor.ends_with("_scales"))) return Type::I32;
  if (name == "I64" && tensor.find(".ple_embedding.") != std::string_view::npos) return Type::I32;
  fail("tensor {} has the type {}; only F32, F16 and BF16 are supported", in_quotes(tensor), in_quotes(name));
}

DeclaredTensor declare(const std::string& name, const json& entry) {
  const Type type = type_in(entry, name);
  const std::vector<uint64_t> range = sizes_in(entry, "data_offsets", name);
  if (range.size() != 2 || range[0] > range[1]) fail("tensor {} has impossible data_offsets", in_quotes(name));
  DeclaredTensor tensor{name, type, checked_shape(name, type, sizes_in(entry, "shape", name)), range[0]};
  if (json_text(entry, "dtype") == "I64") {
    tensor.shape[-1] *= 2;
  } else if (type == Type::I32) {
    if (tensor.shape[-1] % sizeof(int32_t) != 0) tensor.shape = {tensor.shape.elements()};
    require(tensor.shape[-1] % sizeof(int32_t) == 0, "tensor {} should have a multiple of 4 bytes", in_quotes(name));
    tensor.shape[-1] /= sizeof(int32_t);
  }
  if (tensor.bytes() != range[1] - range[0]) {
    fail("tensor {} needs {} bytes for {} {}, but is given {}", in_quotes(name), tensor.bytes(), type, tensor.shape,
         range[1] - range[0]);
  }
  return tensor;
}

}  // namespace

std::set<std::string> read_index(const std::filesystem::path& path) {
  const JsonTree index = read_json_object(path);
  return naming_file(path, [&] {
    const json& map = json_member(*index, "weight_map");
    require(map.is_object() && std::ranges::all_of(map, &json::is_string), "weight_map should map tensors to files");
    std::set<std::string> files;
    for (const json& file : map) files.insert(file.get<std::string>());
    for (const std::string& file : files) {
      require(file.find('/') == std::string::npos && file.ends_with(".safetensors"),
              "{} is not the name of a safetensors file in the same folder", in_quotes(file));
    }
    return files;
  });
}

std::vector<FileTensor> read_tensors(const std::filesystem::path& path,
                                     const std::function<bool(std::string_view name)>& wanted) {
  const auto file = std::make_shared<const MappedFile>(path);
  return naming_file(path, [&] {
    const std::string_view content = file->text();
    refuse_lookalike(content);
    uint64_t length = 0;
    std::memcpy(&length, content.data(), std::min(content.size(), sizeof length));
    require(length <= kMaxHeaderBytes, "this is not a safetensors file: it declares a header of {} bytes", length);
    const uint64_t data_start = sizeof length + length;
    require(data_start <= content.size(), "the file is cut short in its header: {} or more bytes are missing",
            data_start - content.size());
    const JsonTree header = parse_json(content.substr(sizeof length, length));
    require(header->is_object(), "the header should be a JSON object");
    const size_t count = header->size() - header->count("__metadata__");
    require(count <= kMaxTensors, "it declares {} tensors; the limit is {}", count, kMaxTensors);
    std::vector<DeclaredTensor> declared;
    for (auto entry = header->begin(); entry != header->end(); ++entry) {
      if (entry.key() != "__metadata__" && wanted(entry.key())) declared.push_back(declare(entry.key(), entry.value()));
    }
    return map_tensors(file, data_start, declared);
  });
}

}  // namespace skerry::safetensors
