// What the machine, and any container or control group round the process, leave it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace skerry {

// `root` holds /proc and /sys. Where their files are missing, so are the limits.

// The rest of the first line that starts with `key`, less the colon and spaces between, or nothing.
std::string system_fact(const std::filesystem::path& file, std::string_view key);

// The tightest CPU quota of the process's control group and those above it, rounded up to whole cores.
std::optional<int> quota_cores(const std::filesystem::path& root = "/");

struct HostMemory {
  size_t total = 0, free = 0;  // the files' pages that could be dropped count as free
};

HostMemory host_memory(const std::filesystem::path& root = "/");

}  // namespace skerry
