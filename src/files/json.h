#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace skerry {

// Parses JSON from outside. Text that is malformed, or far larger or deeper than any model's, is an Error.
nlohmann::json parse_json(std::string_view text);

// The same for a file that holds one object. An Error names the file.
nlohmann::json read_json_object(const std::filesystem::path& path);

}  // namespace skerry
