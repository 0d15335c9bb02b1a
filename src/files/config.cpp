#include "files/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "files/file_checks.h"
#include "files/json.h"

namespace skerry {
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

}  // namespace

Config read_config(const std::filesystem::path& path) {
  constexpr uint64_t kMaxBytes = 16 << 20;
  naming_file(path, [&] {
    require(std::filesystem::is_regular_file(path), "the file is missing");
    require(std::filesystem::file_size(path) <= kMaxBytes, "it is past the limit of {} MiB", kMaxBytes >> 20);
  });
  Config config;
  flatten(*read_json_object(path), "", config);
  return config;
}

}  // namespace skerry
