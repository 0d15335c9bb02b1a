#pragma once

#include <list>

#include "engine/residence.h"
#include "engine/sequence.h"
#include "engine/step_cost.h"
#include "engine/step_graph.h"
#include "plan/pipeline.h"

namespace skerry {

// A bucket's plan. It runs any batch of that bucket, and allocates nothing to do so.
class StepPlan {
 public:
  StepPlan(const Model& model, const Cache& cache, const Residence& residence, Pipeline& pipeline, const Bucket& bucket)
      : StepPlan(Graph(), model, cache, residence, pipeline, bucket) {}

  // On several devices, a step that has no rows is only started. See PlanCache::finish().
  void run(std::span<const Chunk> chunks);

  // Rows are numbered through the chunks in order.
  std::span<const float> logits(int row, bool hidden = false);
  bool has_hidden() const { return static_cast<bool>(tensors_.hidden); }
  int32_t drawn(int row) { return plan_.output<int32_t>(tensors_.drawn)[row]; }
  std::vector<TokenLogprob> logprobs(int row, int alternatives);

  const Bucket& bucket() const { return bucket_; }
  size_t host_bytes() const { return plan_.host_bytes(); }
  SplitPlan& plan() { return plan_; }
  std::span<const Stretch> stretches() const { return stretches_; }

 private:
  StepPlan(Graph&& graph, const Model& model, const Cache& cache, const Residence& residence, Pipeline& pipeline,
           const Bucket& bucket);

  void write_tokens(std::span<const Chunk> chunks);
  void write_tables(std::span<const Chunk> chunks);
  void write_wanted(std::span<const Chunk> chunks);
  void write_sampling(std::span<const Chunk> chunks);

  // What a row of the page tables holds from earlier runs.
  struct TableRow {
    int64_t admission = 0;
    size_t pages = 0, window_pages = 0;
  };

  const ModelSpec& spec_;
  Pipeline& pipeline_;
  bool runs_behind_;
  Bucket bucket_;
  StepTensors tensors_;
  SplitPlan plan_;
  std::vector<TableRow> table_rows_;
  std::vector<Stretch> stretches_;
};

// The plans that were used last, within a bound on their number and their host memory.
class PlanCache {
 public:
  static constexpr size_t kMaxPlans = 128, kMaxHostBytes = size_t{512} << 20;

  PlanCache(const Model& model, const Cache& cache, const Residence& residence)
      : model_(model), cache_(cache), residence_(residence) {}

  StepPlan& get(const Bucket& bucket);
  StepPlan& latest();

  // Steps that were only started must be finished before anything else uses their devices.
  bool has_unfinished() const { return !pipeline_.empty(); }
  void finish() { pipeline_.wait(); }

 private:
  const Model& model_;
  const Cache& cache_;
  const Residence& residence_;
  std::list<StepPlan> plans_;  // the latest first
  size_t host_bytes_ = 0;
  Pipeline pipeline_;  // it ends before the plans that it runs
};

}  // namespace skerry
