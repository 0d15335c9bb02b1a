// The tensors of a Hugging Face folder, as they are stored.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "files/model_file.h"

namespace skerry::safetensors {

inline constexpr const char* kSingleFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";

// The names of the files that an index lists.
std::set<std::string> read_index(const std::filesystem::path& path);

// The tensors of one file that are wanted. The others may be of any type. The bytes of MXFP4's blocks and scales
// are given four at a time as I32, in one row where four does not divide theirs. Qwen4's 64-bit constants are two I32
// each.
std::vector<FileTensor> read_tensors(const std::filesystem::path& path,
                                     const std::function<bool(std::string_view name)>& wanted);

}  // namespace skerry::safetensors
