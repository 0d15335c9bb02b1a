#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace skerry {

// The library's destructor allocates unless a container is empty, and so would abort when memory has run out.
struct FreeFromTheLeaves {
  void operator()(nlohmann::json* root) const;
};
using JsonTree = std::unique_ptr<nlohmann::json, FreeFromTheLeaves>;

// Parses JSON from outside. Text that is malformed, or far larger or deeper than any model's, is an Error.
JsonTree parse_json(std::string_view text);

// The same for a file that holds one object. An Error names the file.
JsonTree read_json_object(const std::filesystem::path& path);

// The member of an object, or null.
const nlohmann::json& json_member(const nlohmann::json& object, std::string_view key);

// Each is an Error for a value of another kind. The library would take any number for an integer.
std::string json_text(const nlohmann::json& object, std::string_view key);
int64_t json_integer(const nlohmann::json& value);

}  // namespace skerry
