#include "check/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <ranges>

#include "backends/cpu/cpu.h"
#include "base/settings.h"
#include "cli/model_options.h"
#include "cli/table.h"
#include "skerry/progress_bar.h"

namespace skerry::cli {
namespace {

// Flushed at once, since the next case may crash or hang the device.
void print_failure(const check::Outcome& outcome) {
  fmt::print("FAILED {}\n", outcome.name);
  for (const auto line : std::views::split(outcome.failure, '\n')) {
    fmt::print("  {}\n", std::string_view(line.begin(), line.end()));
  }
  std::fflush(stdout);
}

class Check final : public Command {
 public:
  void declare(Options& options) override {
    device_.declare(options);
    options.add("--op", selection_.op, "Only this op, such as matmul or attention").value_name("NAME");
    options.add("--case", selection_.text, "Only the cases with this text in their names").value_name("TEXT");
    options.add("--bench", bench_, "Time the ops that memory limits, instead of checking");
    options.add("--table", table_, "Print the table of ops, instead of checking");
  }

  void run() override {
    if (table_) return fmt::print("{}", check::support_table());
    std::vector devices{device_.open()};
    if (devices[0]->info().name == "cpu" && !bench_ && !settings().cpu_target) {
      devices.clear();
      for (const std::string& target : cpu_targets()) devices.push_back(open_cpu(device_.threads, target));
    }
    for (const std::shared_ptr<Device>& device : devices) {
      fmt::print("{}: {}\n", device->info().name, device->info().description);
      bench_ ? time_ops(*device) : check_ops(*device);
    }
  }

 private:
  struct Tally {
    int passed = 0, failed = 0;
    double worst = 0;
  };

  void check_ops(Device& device) const {
    std::map<std::string, Tally> tallies;
    int total = 0;
    const Progress progress = progress_bar(ProgressUnit::items);
    const int failed = check::run_cases(device, selection_, [&](const check::Outcome& outcome) {
      Tally& tally = tallies[outcome.op];
      progress("cases", ++total, static_cast<int64_t>(outcome.selected));
      ++(outcome.failure.empty() ? tally.passed : tally.failed);
      tally.worst = std::max(tally.worst, outcome.worst);
      if (!outcome.failure.empty()) print_failure(outcome);
    });

    Table table({"op", "passed", "failed", "worst passing error / bound"});
    for (const auto& [op, tally] : tallies) {
      table.add({op, std::to_string(tally.passed), std::to_string(tally.failed), fmt::format("{:.2f}", tally.worst)});
    }
    table.print();
    const std::string summary = fmt::format("{} passed, {} failed", total - failed, failed);
    fmt::print("{}\n", summary);
    std::fflush(stdout);
    require(failed == 0, "{} disagrees with the reference: {}", device.info().name, summary);
  }

  void time_ops(Device& device) const {
    check::run_benchmarks(device, selection_, [](const check::Timing& timing) {
      fmt::print("{:<48} {:>10.1f} us {:>8.1f} GB/s {:>4.0f}%\n", timing.name, timing.seconds * 1e6,
                 timing.bytes / timing.seconds / 1e9, 100 * timing.share);
      std::fflush(stdout);
    });
  }

  DeviceChoice device_;
  check::Selection selection_;
  bool bench_ = false, table_ = false;
};

const Registration<Check> registration({.name = "check",
                                        .summary = "Compare every op on a device with the reference",
                                        .example = "skerry check --device cuda\n"
                                                   "skerry check --op matmul --case q4_k\n"
                                                   "skerry check --bench"});

}  // namespace
}  // namespace skerry::cli
