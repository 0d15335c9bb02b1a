#include "ranks/machine.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "backends/cuda/cuda.h"
#include "backends/devices.h"
#include "base/math.h"
#include "base/thread_pool.h"

namespace skerry::ranks {
namespace {

struct Whereabouts {
  std::array<char, 256> machine{};
  int32_t first_core = 0;
};

#ifdef __linux__
int first_core() {
  cpu_set_t own;
  int core = 0;
  if (sched_getaffinity(0, sizeof own, &own) != 0) return 0;
  while (!CPU_ISSET(core, &own)) ++core;
  return core;
}
#else
int first_core() { return 0; }
#endif

}  // namespace

void widen_single_core_binding() {
#ifdef __linux__
  constexpr int kThreadsOfACore = 2;
  cpu_set_t own, launchers;
  if (sched_getaffinity(0, sizeof own, &own) != 0 || CPU_COUNT(&own) > kThreadsOfACore) return;
  if (sched_getaffinity(getppid(), sizeof launchers, &launchers) == 0)
    sched_setaffinity(0, sizeof launchers, &launchers);
#endif
}

bool launcher_reads_a_terminal() {
  std::error_code unknown;
  const std::string input = std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", getppid()), unknown);
  return input.starts_with("/dev/pts/") || input.starts_with("/dev/tty");
}

Seat::Seat(Communicator& all) {
  Whereabouts own{.first_core = first_core()};
  gethostname(own.machine.data(), own.machine.size() - 1);
  const std::vector<Whereabouts> others = gather_facts(all, own);
  for (int rank = 0; rank < all.size(); ++rank) {
    if (others[rank].machine != own.machine) continue;
    ++on_machine_;
    place_ += rank < all.rank() ? 1 : 0;
    on_cores_ += others[rank].first_core == own.first_core ? 1 : 0;
  }
}

Seat::Opened Seat::open(std::string name, int threads, bool named_alone) const {
  int users = named_alone && name != "cpu" ? 1 : on_machine_;
  if (name == "auto" || name == "cuda") {
    if (const std::vector<int> gpus = cuda_indices(); !gpus.empty()) {
      name = fmt::format("cuda:{}", gpus[place_ % gpus.size()]);
      users = divide_up(on_machine_, static_cast<int>(gpus.size()));
    }
  }
  return {open_device(name, {.threads = threads > 0 ? threads : std::max(usable_cores() / on_cores_, 1)}), users};
}

}  // namespace skerry::ranks
