// Times an engine through its ordinary requests, on random tokens.
#pragma once

#include <random>

#include "engine/engine.h"
#include "engine/step_cost.h"

namespace skerry {

struct BenchCase {
  bool decode = false;  // or else read a prompt
  int tokens = 0;       // for each sequence
  int depth = 0;        // tokens that each sequence has in the cache beforehand
  int parallel = 1;
};

// Steps of one label and shape, together.
struct ProfileRow {
  StepCost cost;
  int count = 0;
  double seconds = 0;
};

struct DraftCounts {
  int64_t drafted = 0, accepted = 0;
};

// Sets the sizes that the cases need. A context that is already set stays.
void size_for(std::span<const BenchCase> cases, EngineOptions& options);

class Benchmark {
 public:
  Benchmark(Engine& engine, const SamplingOptions& sampling);

  // Warms up, and gives each repetition's tokens a second, all sequences together.
  std::vector<double> measure(const BenchCase& test, int repetitions);

  // These describe the case that was measured last.
  DraftCounts drafts() const { return drafts_; }
  double bytes_per_decode_step(const BenchCase& test) const;
  std::vector<ProfileRow> profile_last_step(int repetitions) const;  // the slowest first

 private:
  std::vector<int32_t> random_tokens(int count);
  void fill(const BenchCase& test);
  double time(const BenchCase& test);

  Engine& engine_;
  SamplingOptions sampling_;
  std::mt19937 random_;
  DraftCounts drafts_;
  std::vector<std::vector<int32_t>> histories_;  // kept between cases, so that the cache is filled only once
};

double median(std::vector<double> values);

}  // namespace skerry
