#include <fmt/ranges.h>

#include <map>
#include <set>

#include "base/overloaded.h"
#include "check/cases/cases.h"

namespace skerry::check {
namespace {

std::string launcher_of(const Step& step) {
  return std::visit(Overloaded{
                        [](const MapStep&) -> std::string { return "map"; },
                        [](const MoveStep&) -> std::string { return "moves"; },
                        [](const IndexStep&) -> std::string { return "index"; },
                        [](const RowStep&) -> std::string { return "rows"; },
                        [](const ScanStep&) -> std::string { return "scan"; },
                        []<class Op>(const OpStep<Op>& s) { return std::string(op_name(s.op)); },
                        [](const auto&) -> std::string { return "tuned kernels"; },
                    },
                    step);
}

}  // namespace

// An op's first case shows what it is made of. The copies that hand results to the host are left out.
std::string support_table() {
  std::map<std::string, std::set<std::string>> ops_by_launchers;
  std::set<std::string> seen;
  for (const Case& one : all_cases().select({})) {
    if (!seen.insert(one.op).second) continue;
    Scene scene(one.name);
    one.build(scene);
    std::set<std::string> launchers;
    for (const Step& step : plan_graph(scene.stages().back().graph, {}).schedule.steps) {
      if (label(step) != "copy" || one.op == "copy") launchers.insert(launcher_of(step));
    }
    ops_by_launchers[fmt::format("{}", fmt::join(launchers, " + "))].insert(fmt::format("`{}`", one.op));
  }
  std::string table = "| Runs on | Ops |\n|---|---|\n";
  for (const auto& [launchers, ops] : ops_by_launchers)
    table += fmt::format("| {} | {} |\n", launchers, fmt::join(ops, ", "));
  return table;
}

}  // namespace skerry::check
