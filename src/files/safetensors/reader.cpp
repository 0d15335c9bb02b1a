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

void flatten(const json& object, const std::string& prefix, Config& config) {
  constexpr size_t kLongestKey = 100;  // longer ones mean nothing to us, and would be copied for each member
  for (auto member = object.begin(); member != object.end(); ++member) {
    const std::string key = prefix + member.key();
    const json& value = member.value();
    if (key.size() > kLongestKey) continue;
    if (value.is_null()) config.nulls.insert(key);
    if (value.is_boolean()) config.set(key, value.get<bool>());
    if (value.is_number_integer()) config.set(key, value.get<int64_t>());
    if (value.is_number_float()) config.set(key, value.get<double>());
    if (value.is_string()) config.set(key, value.get<std::string>());
    if (value.is_array() && std::ranges::all_of(value, &json::is_string)) {
      config.set(key, value.get<std::vector<std::string>>());
    }
    if (value.is_array() && !value.empty() && std::ranges::all_of(value, &json::is_number_integer)) {
      config.set(key, value.get<std::vector<int64_t>>());
    }
    if (value.is_object()) {
      config.set(key, true);
      flatten(value, key + ".", config);
    }
  }
}

std::vector<uint64_t> sizes_in(const json& entry, const char* field, std::string_view tensor) {
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, &json::is_number_unsigned)) {
    fail("the {} of tensor {} should be a list of sizes", field, in_quotes(tensor));
  }
  return list->get<std::vector<uint64_t>>();
}

Type type_in(const json& entry, std::string_view tensor) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) fail("tensor {} has no dtype", in_quotes(tensor));
  const auto name = field->get<std::string>();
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
  if (entry["dtype"] == "I64") {
    tensor.shape[-1] *= 2;
  } else if (type == Type::I32) {
    if (tensor.shape[-1] % sizeof(int32_t) != 0) tensor.shape = {tensor.shape.elements()};
    tensor.shape[-1] /= sizeof(int32_t);
  }
  if (tensor.bytes() != range[1] - range[0]) {
    fail("tensor {} needs {} bytes for {} {}, but is given {}", in_quotes(name), tensor.bytes(), type, tensor.shape,
         range[1] - range[0]);
  }
  return tensor;
}

}  // namespace

Config read_config(const std::filesystem::path& path) {
  constexpr uint64_t kMaxBytes = 16 << 20;
  naming_file(path, [&] {
    require(std::filesystem::is_regular_file(path), "the file is missing");
    require(std::filesystem::file_size(path) <= kMaxBytes, "it is past the limit of {} MiB", kMaxBytes >> 20);
  });
  Config config;
  flatten(read_json_object(path), "", config);
  return config;
}

std::set<std::string> read_index(const std::filesystem::path& path) {
  json index = read_json_object(path);
  return naming_file(path, [&] {
    const json& map = index["weight_map"];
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
    const json header = parse_json(content.substr(sizeof length, length));
    require(header.is_object(), "the header should be a JSON object");
    std::vector<DeclaredTensor> declared;
    for (auto entry = header.begin(); entry != header.end(); ++entry) {
      if (entry.key() != "__metadata__" && wanted(entry.key())) declared.push_back(declare(entry.key(), entry.value()));
    }
    return map_tensors(file, data_start, declared);
  });
}

}  // namespace skerry::safetensors
