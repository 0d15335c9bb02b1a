#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/model_options.h"
#include "cli/table.h"
#include "engine/benchmark.h"
#include "skerry/progress_bar.h"

namespace skerry::cli {
namespace {

struct Result {
  BenchCase test;
  std::vector<double> speeds;
  std::optional<double> gigabytes_per_second;
  std::vector<ProfileRow> profile;
  DraftCounts drafts;

  const char* name() const { return test.decode ? "decode" : "prefill"; }
};

nlohmann::ordered_json as_json(const Result& result, const std::string& device) {
  nlohmann::ordered_json line{{"test", result.name()},
                              {"tokens", result.test.tokens},
                              {"depth", result.test.depth},
                              {"parallel", result.test.parallel},
                              {"tokens_per_second", median(result.speeds)},
                              {"device", device},
                              {"repetitions", result.speeds}};
  if (result.gigabytes_per_second) line["gigabytes_per_second"] = *result.gigabytes_per_second;
  if (result.drafts.drafted > 0) {
    line["drafted_tokens"] = result.drafts.drafted;
    line["accepted_tokens"] = result.drafts.accepted;
  }
  for (const ProfileRow& row : result.profile) {
    line["profile"].push_back({{"step", row.cost.label},
                               {"shape", row.cost.shape},
                               {"count", row.count},
                               {"seconds", row.seconds},
                               {"bytes", row.cost.bytes},
                               {"flops", row.cost.flops}});
  }
  return line;
}

void print_profile(const Result& result, const DeviceInfo& device) {
  ProfileRow total{{"total"}};
  for (const ProfileRow& row : result.profile) {
    total.count += row.count;
    total.seconds += row.seconds;
    total.cost.bytes += row.cost.bytes;
    total.cost.flops += row.cost.flops;
  }
  Table table({"step", "shape", "count", "us each", "us", "share", "MB", "GB/s", "of peak", "TFLOP/s"});
  const auto add = [&](const ProfileRow& row) {
    const auto rate = [&](double amount) { return row.seconds > 0 ? amount / row.seconds : 0; };
    table.add({row.cost.label, row.cost.shape, std::to_string(row.count),
               fmt::format("{:.1f}", 1e6 * row.seconds / row.count), fmt::format("{:.0f}", 1e6 * row.seconds),
               fmt::format("{:.1f}%", 100 * row.seconds / total.seconds), fmt::format("{:.1f}", row.cost.bytes / 1e6),
               fmt::format("{:.1f}", rate(row.cost.bytes) / 1e9),
               device.bytes_per_second > 0
                   ? fmt::format("{:.0f}%", 100 * rate(row.cost.bytes) / device.bytes_per_second)
                   : "",
               fmt::format("{:.3f}", rate(row.cost.flops) / 1e12)});
  };
  std::ranges::for_each(result.profile, add);
  add(total);
  fmt::print("\nThe last step of {}: {} tokens, depth {}, parallel {}\n", result.name(), result.test.tokens,
             result.test.depth, result.test.parallel);
  table.print();
}

void print_table(const std::vector<Result>& results, const DeviceInfo& device) {
  Table table({"test", "tokens", "depth", "parallel", "tokens/s", "lowest", "highest", "GB/s", "device"});
  const auto figure = [](double value) { return fmt::format("{:.1f}", value); };
  for (const Result& result : results) {
    const auto [lowest, highest] = std::ranges::minmax(result.speeds);
    table.add({result.name(), std::to_string(result.test.tokens), std::to_string(result.test.depth),
               std::to_string(result.test.parallel), figure(median(result.speeds)), figure(lowest), figure(highest),
               result.gigabytes_per_second ? figure(*result.gigabytes_per_second) : "", device.name});
  }
  table.print();
  for (const Result& result : results) {
    if (const auto [drafted, accepted] = result.drafts; drafted > 0) {
      fmt::println("At depth {}, parallel {}, {} of {} drafted tokens were accepted.", result.test.depth,
                   result.test.parallel, accepted, drafted);
    }
    if (!result.profile.empty()) print_profile(result, device);
  }
}

class Bench : public Command {
 public:
  void declare(Options& options) override {
    constexpr int kMax = EngineOptions::kMaxContext;
    model_.declare(options, "The context in tokens; 0 for just enough");
    options.add("-p,--n-prompt", prompts_, "Prompt tokens; 0 skips the test").range(0, kMax);
    options.add("-n,--n-gen", decodes_, "Decoded tokens; 0 skips the test").range(0, kMax);
    options.add("-d,--n-depth", depths_, "Tokens in the context beforehand").range(0, kMax);
    options.add("--parallel", parallels_, "Sequences at once").range(1, EngineOptions::kMaxSequences);
    options.add("-r,--repetitions", repetitions_, "Timed runs of each test").range(1, 1e6);
    options.add("--profile", profile_, "Also time each kind of launch in a test's last step");
    add_json_flag(options, json_);
    declare_draft(options, model_.engine, "none");
    declare_sampling(options, sampling_);
  }

  void run() override {
    const std::vector<BenchCase> tests = cases();
    if (tests.empty()) throw UsageError("-p and -n are both 0, which leaves nothing to measure");
    size_for(tests, model_.engine);
    const std::unique_ptr<Engine> engine = model_.load();
    const DeviceInfo device = engine->device().info();
    Benchmark benchmark(*engine, sampling_);
    std::vector<Result> results;
    const Progress progress = progress_bar(ProgressUnit::items, {});
    for (const BenchCase& test : tests) {
      if (!json_) progress("tests", std::ssize(results), std::ssize(tests));
      Result& result = results.emplace_back(Result{test, benchmark.measure(test, repetitions_)});
      result.drafts = benchmark.drafts();
      if (test.decode && result.drafts.drafted == 0) {
        const double steps_per_second = median(result.speeds) / test.parallel;
        result.gigabytes_per_second = benchmark.bytes_per_decode_step(test) * steps_per_second / 1e9;
      }
      if (profile_) result.profile = benchmark.profile_last_step(repetitions_);
      if (json_) print_json(as_json(result, device.name));
    }
    if (json_) return;
    progress("tests", std::ssize(tests), std::ssize(tests));
    print_table(results, device);
  }

 private:
  std::vector<BenchCase> cases() const {
    std::vector<BenchCase> tests;
    for (const int depth : depths_) {
      for (const int parallel : parallels_) {
        for (const int tokens : prompts_) tests.push_back({false, tokens, depth, parallel});
        for (const int tokens : decodes_) tests.push_back({true, tokens, depth, parallel});
      }
    }
    std::erase_if(tests, [](const BenchCase& test) { return test.tokens == 0; });
    return tests;
  }

  ModelChoice model_;
  SamplingOptions sampling_;
  std::vector<int> prompts_{512}, decodes_{128}, depths_{0}, parallels_{1};
  int repetitions_ = 5;
  bool profile_ = false, json_ = false;
};

const Registration<Bench> registration({.name = "bench",
                                        .summary = "Measure the speed of prompts and of decoding",
                                        .example = "skerry bench model.gguf -p 512,4096 -n 128\n"
                                                   "skerry bench model.gguf -p 0 -d 512 --parallel 1,8,64 --profile"});

}  // namespace
}  // namespace skerry::cli
