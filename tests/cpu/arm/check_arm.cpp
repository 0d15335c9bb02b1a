// Emulation is too slow for the whole suite, so this runs a part of it, or else all the cases of the ops named.
#include <fmt/format.h>

#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/cpu.h"
#include "check/check.h"

int main(int argc, char** argv) {
  using namespace skerry;
  const std::vector<std::string> targets{"neon_i8mm", "neon_dot", "neon"};
  require(cpu_targets() == targets, "expected all three Arm instruction sets");
  int failed = 0;
  const auto run = [&](const std::string& target, const check::Selection& selection) {
    int cases = 0;
    failed += check::run_cases(*open_cpu(2, target), selection, [&](const check::Outcome& outcome) {
      ++cases;
      if (!outcome.failure.empty()) fmt::print("FAILED {}\n{}\n", outcome.name, outcome.failure);
    });
    fmt::print("{}, {} '{}': {} cases\n", target, selection.op, selection.text, cases);
    std::fflush(stdout);
  };
  for (const char* op : std::span(argv + 1, argv + argc)) run(targets[0], {op, ""});
  if (argc == 1) {
    // The sets differ only in their dots. These cases have every format, on every size of tile and through panels.
    for (const std::string& target : targets) run(target, {"matmul", "one-group"});
    for (const char* op : {"get_rows", "rms_norm", "softmax", "route", "delta_net"}) run(targets[0], {op, ""});
    for (const char* op : {"attention", "experts"}) run(targets[0], {op, "q8_0"});
  }
  fmt::print("{} failed\n", failed);
  return failed == 0 ? 0 : 1;
}
