#include "base/system.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <vector>

#include "base/math.h"

namespace skerry {
namespace {

namespace fs = std::filesystem;

// The folders of the process's groups and of those above them, in the unified hierarchy and in the controller's own.
// A container may see its group at the top, whatever its name.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, name;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, name);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const fs::path& part : fs::path(name).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

// 0 where there is none. Without a limit, files read "max" or -1.
int64_t number_in(const fs::path& file, std::string_view key = "") {
  return std::max<int64_t>(0, std::strtoll(system_fact(file, key).c_str(), nullptr, 10));
}

}  // namespace

std::string system_fact(const fs::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return line.substr(std::min(line.size(), line.find_first_not_of(": \t", key.size())));
  }
  return "";
}

std::optional<int> quota_cores(const fs::path& root) {
  std::optional<int> fewest;
  for (const fs::path& group : control_groups(root, "cpu")) {
    int64_t quota = 0, period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      quota = number_in(group / "cpu.cfs_quota_us");
      period = number_in(group / "cpu.cfs_period_us");
    }
    if (quota <= 0 || period <= 0) continue;
    fewest = std::min<int64_t>(fewest.value_or(std::numeric_limits<int>::max()), divide_up(quota, period));
  }
  return fewest;
}

HostMemory host_memory(const fs::path& root) {
  HostMemory memory{.total = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE)};
  const size_t available = number_in(root / "proc/meminfo", "MemAvailable") * 1024;
  memory.free = available > 0 ? available : memory.total;
  for (const fs::path& group : control_groups(root, "memory")) {
    const size_t limit = std::max(number_in(group / "memory.max"), number_in(group / "memory.limit_in_bytes"));
    if (limit == 0) continue;
    size_t held = 0;
    for (const char* key : {"anon ", "shmem ", "total_rss "}) held += number_in(group / "memory.stat", key);
    memory.total = std::min(memory.total, limit);
    memory.free = std::min(memory.free, limit - std::min(limit, held));
  }
  return memory;
}

}  // namespace skerry
