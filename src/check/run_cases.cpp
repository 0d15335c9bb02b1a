#include <algorithm>
#include <memory>

#include "base/log.h"
#include "base/thread_pool.h"
#include "check/cases/cases.h"
#include "check/compare.h"
#include "check/guarded_program.h"

namespace skerry::check {
namespace {

// Enough to even out the threads' loads, and few enough to keep memory small.
constexpr int kCasesPerThread = 12;

struct Prepared {
  std::unique_ptr<Scene> scene;
  std::vector<Expected> stages;
  std::string failure;
};

void prepare(const Case& one, const Rounding& rounding, Prepared& prepared) {
  try {
    prepared.scene = std::make_unique<Scene>(one.name);
    one.build(*prepared.scene);
    prepared.stages = consult_reference(*prepared.scene, rounding);
  } catch (const std::exception& error) {
    prepared.failure = fmt::format("on the reference: {}", error.what());
  }
}

std::string describe_steps(const Schedule& schedule) {
  std::string text;
  for (const Step& step : schedule.steps) text += (text.empty() ? "" : "; ") + label(step);
  return text;
}

// Gives the largest error as a share of its bound.
double run_stage(const Stage& stage, const Expected& expected, Device& device) {
  const PlannedGraph planned = plan_graph(stage.graph, device.fusions());
  double worst = 0;
  size_t run = 0;
  try {
    for (const auto& variable : variables(planned.schedule)) load_variable(*variable, device);
    GuardedProgram program(planned.schedule, device);
    for (; run < stage.runs.size(); ++run) {
      stage.write_inputs(run, planned, program.inputs());
      const std::vector<std::byte> outputs = program.run();
      if (stage.results.empty()) continue;
      worst = std::max(worst, compare_with_reference(stage, expected, run, outputs));
      compare_bits(stage, expected, outputs, program.run());
    }
  } catch (const std::exception& error) {
    fail("{}\nin run {} of {}{}: {}", error.what(), run + 1, stage.runs.size(),
         stage.results.empty() ? ", filling a cache" : "", describe_steps(planned.schedule));
  }
  return worst;
}

Outcome judge(const Case& one, const Prepared& prepared, Device& device) {
  log(LogLevel::info, "running {}", one.name);
  Outcome outcome{one.op, one.name, prepared.failure};
  try {
    for (size_t i = 0; i < prepared.stages.size(); ++i) {
      outcome.worst = std::max(outcome.worst, run_stage(prepared.scene->stages()[i], prepared.stages[i], device));
    }
  } catch (const std::exception& error) {
    outcome.failure = error.what();
  }
  return outcome;
}

}  // namespace

int run_cases(Device& device, const Selection& selection, const std::function<void(const Outcome&)>& report) {
  const std::vector<Case> selected = all_cases().select(selection);
  const Rounding rounding = device.info().rounding;

  ThreadPool pool;
  int failed = 0;
  for (std::span<const Case> rest = selected; !rest.empty();) {
    std::vector<Prepared> batch(std::min<size_t>(rest.size(), pool.size() * kCasesPerThread));
    pool.for_each(std::ssize(batch), [&](int64_t i, int) { prepare(rest[i], rounding, batch[i]); });
    for (size_t i = 0; i < batch.size(); ++i) {
      Outcome outcome = judge(rest[i], batch[i], device);
      outcome.selected = selected.size();
      batch[i] = {};
      failed += outcome.failure.empty() ? 0 : 1;
      report(outcome);
    }
    rest = rest.subspan(batch.size());
  }
  return failed;
}

}  // namespace skerry::check
