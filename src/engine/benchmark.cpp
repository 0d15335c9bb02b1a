#include "engine/benchmark.h"

#include <algorithm>
#include <chrono>

#include "base/log.h"
#include "base/math.h"
#include "engine/step_plan.h"

namespace skerry {
namespace {

constexpr int kWarmUpSteps = 4;

void drain(Engine& engine) {
  while (engine.step()) {
  }
}

}  // namespace

void size_for(std::span<const BenchCase> cases, EngineOptions& options) {
  // Enough beyond each sequence's own pages that all start at once, and none loses its history between repetitions.
  constexpr int kSpareTokens = 3 * kPageTokens;
  int64_t longest = 0, cache = options.context;
  options.max_sequences = 1;
  for (const BenchCase& test : cases) {
    const int64_t length = int64_t{test.depth} + test.tokens;
    longest = std::max(longest, length);
    cache = std::max(cache, test.parallel * (round_up(length, kPageTokens) + kSpareTokens));
    options.max_sequences = std::max(options.max_sequences, test.parallel);
  }
  require(options.context == 0 || options.context >= longest, "a test needs a context of {} tokens, but it is {}",
          longest, options.context);
  require(cache <= EngineOptions::kMaxCacheTokens, "the tests need a cache of {} tokens, and the most is {}", cache,
          EngineOptions::kMaxCacheTokens);
  if (options.context == 0) options.context = longest;
  options.cache_tokens = cache;
}

Benchmark::Benchmark(Engine& engine, const SamplingOptions& sampling) : engine_(engine), sampling_(sampling) {
  sampling_.ignore_eos = true;
}

std::vector<int32_t> Benchmark::random_tokens(int count) {
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = random_() % engine_.vocabulary_size();
  return tokens;
}

// After the first time this computes at most a page for each sequence: the one that the last repetition wrote into.
void Benchmark::fill(const BenchCase& test) {
  histories_.resize(std::max<size_t>(histories_.size(), test.parallel));
  for (int i = 0; i < test.parallel && test.depth > 0; ++i) {
    std::vector<int32_t>& history = histories_[i];
    const std::vector<int32_t> more = random_tokens(std::max<int>(test.depth - std::ssize(history), 0));
    history.insert(history.end(), more.begin(), more.end());
    engine_.add({.prompt = {history.begin(), history.begin() + test.depth}, .max_tokens = 0});
  }
  drain(engine_);
}

double Benchmark::time(const BenchCase& test) {
  fill(test);
  int64_t tokens = 0;
  const auto count = [&](const Completion& completion) {
    if (completion.reused_tokens < test.depth) {
      log(LogLevel::warn, "only {} tokens of the depth were still cached, so the speed is understated",
          completion.reused_tokens);
    }
    drafts_.drafted += completion.drafted_tokens;
    drafts_.accepted += completion.accepted_tokens;
    // Random tokens may happen to continue a cached prefix. Those are not computed, and so do not count.
    tokens += test.decode ? std::ssize(completion.tokens)
                          : completion.prompt_tokens - std::max(completion.reused_tokens, test.depth);
  };
  for (int i = 0; i < test.parallel; ++i) {
    std::vector<int32_t> prompt = random_tokens(test.decode ? 1 : test.tokens);
    prompt.insert(prompt.begin(), histories_[i].begin(), histories_[i].begin() + test.depth);
    engine_.add({.prompt = std::move(prompt),
                 .max_tokens = test.decode ? test.tokens : 1,
                 .sampling = sampling_,
                 .on_finish = count});
  }
  const auto start = std::chrono::steady_clock::now();
  drain(engine_);
  return tokens / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<double> Benchmark::measure(const BenchCase& test, int repetitions) {
  BenchCase warm_up = test;
  if (test.decode) warm_up.tokens = std::min(test.tokens, kWarmUpSteps);
  time(warm_up);
  drafts_ = {};
  std::vector<double> speeds(repetitions);
  for (double& speed : speeds) speed = time(test);
  return speeds;
}

double Benchmark::bytes_per_decode_step(const BenchCase& test) const {
  const std::vector<Stretch> halfway(test.parallel, {test.depth + test.tokens / 2, 1});
  double bytes = 0;
  for (const Step* step : engine_.last_plan().plan().steps()) bytes += cost_of(*step, halfway).bytes;
  return bytes;
}

std::vector<ProfileRow> Benchmark::profile_last_step(int repetitions) const {
  StepPlan& last = engine_.last_plan();
  const std::vector<const Step*> steps = last.plan().steps();
  std::vector<std::vector<double>> times(steps.size());
  for (int repetition = 0; repetition < repetitions; ++repetition) {
    const std::vector<double> seconds = last.plan().profile();
    for (size_t i = 0; i < steps.size(); ++i) times[i].push_back(seconds[i]);
  }
  std::vector<ProfileRow> rows;
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepCost cost = cost_of(*steps[i], last.stretches());
    auto row = std::ranges::find_if(
        rows, [&](const ProfileRow& each) { return each.cost.label == cost.label && each.cost.shape == cost.shape; });
    if (row == rows.end()) row = rows.insert(row, {{cost.label, cost.shape}});
    ++row->count;
    row->seconds += median(times[i]);
    row->cost.bytes += cost.bytes;
    row->cost.flops += cost.flops;
  }
  std::ranges::sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace skerry
