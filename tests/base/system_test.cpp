#include "base/system.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace skerry {
namespace {

namespace fs = std::filesystem;

class System : public testing::Test {
 protected:
  ~System() override { fs::remove_all(root); }

  void write(const fs::path& name, const std::string& text) const {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }

  const fs::path root = fs::temp_directory_path() / ("skerry-system-" + std::to_string(getpid()));
};

TEST_F(System, HasNoLimitsWithoutTheirFiles) {
  EXPECT_EQ(quota_cores(root), std::nullopt);
  EXPECT_GT(host_memory(root).total, 0);
  EXPECT_EQ(host_memory(root).free, host_memory(root).total);
}

TEST_F(System, TakesTheTightestQuotaAboveTheProcess) {
  write("proc/self/cgroup", "0::/work.slice/my job.service\n");
  write("sys/fs/cgroup/work.slice/my job.service/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/other.slice/cpu.max", "100000 100000\n");
  EXPECT_EQ(quota_cores(root), std::nullopt);
  write("sys/fs/cgroup/work.slice/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(quota_cores(root), 3);
}

TEST_F(System, FindsAnOlderContainersLimitsAtTheTop) {
  write("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
  write("proc/meminfo", "MemTotal:  9000 kB\nMemAvailable:    8000 kB\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(quota_cores(root), std::nullopt);
  EXPECT_EQ(host_memory(root).free, 8000 * 1024);

  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.stat", "rss 7\ntotal_cache 3000\ntotal_rss 1000\ntotal_rss_huge 500\n");
  EXPECT_EQ(quota_cores(root), 1);
  EXPECT_EQ(host_memory(root).total, 5000);
  EXPECT_EQ(host_memory(root).free, 4000);
}

TEST_F(System, CountsAGroupsFilePagesAsFree) {
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "5000\n");
  write("sys/fs/cgroup/memory.stat", "anon 1000\nfile 3900\nshmem 200\nanon_thp 500\n");
  EXPECT_EQ(host_memory(root).free, 3800);
  write("sys/fs/cgroup/memory.max", "900\n");
  EXPECT_EQ(host_memory(root).free, 0);
}

}  // namespace
}  // namespace skerry
