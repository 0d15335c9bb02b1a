#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "files/model_file.h"

namespace skerry::gguf {

// A GGUF file of version 2 or 3, joined with the shards that follow it.
ModelFile open(const std::filesystem::path& path);

// The parts of a name such as "model-00002-of-00003.gguf".
struct ShardName {
  std::string stem;
  int64_t number, count;

  static std::optional<ShardName> parse(std::string_view name);
  std::string sibling(int64_t other_number) const;
};

}  // namespace skerry::gguf
