#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "files/metadata.h"

namespace skerry {

// A JSON file of settings. The members of an object have keys like "rope_scaling.factor", and the object itself is
// `true`. Arrays are kept only if they hold strings or integers.
struct Config : Metadata {
  std::set<std::string, std::less<>> nulls;  // keys that are given as null, which are otherwise missing
};

Config read_config(const std::filesystem::path& path);

}  // namespace skerry
