#include "engine/step_plan.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "engine/special_inputs.h"

namespace skerry {

StepPlan::StepPlan(Graph&& graph, const Model& model, const Cache& cache, const Residence& residence,
                   Pipeline& pipeline, const Bucket& bucket)
    : spec_(model.spec()),
      pipeline_(pipeline),
      runs_behind_(residence.stages() > 1 && bucket.rows == 0),
      bucket_(bucket),
      tensors_(graph, model, cache, bucket),
      plan_(residence.plan(graph)),
      table_rows_(bucket.sequences) {
  for (const Tensor& table : {tensors_.batch.paged.page_table, tensors_.window_table, tensors_.slots}) {
    if (table) std::ranges::fill(plan_.input<int32_t>(table), 0);
  }
  stretches_.reserve(bucket.sequences);
}

void StepPlan::run(std::span<const Chunk> chunks) {
  write_tokens(chunks);
  write_tables(chunks);
  write_special_inputs(plan_, tensors_.batch, spec_, chunks);
  tensors_.drafting.write(plan_, chunks);
  if (bucket_.selects_rows) write_wanted(chunks);
  if (bucket_.adjustments > 0) write_sampling(chunks);
  if (!runs_behind_ && pipeline_.empty()) return plan_.run();
  pipeline_.start(plan_);
  if (!runs_behind_) pipeline_.wait();
}

void StepPlan::write_tokens(std::span<const Chunk> chunks) {
  const auto tokens = plan_.input<int32_t>(tensors_.batch.tokens);
  const auto positions = plan_.input<int32_t>(tensors_.batch.paged.positions);
  const auto sequences = plan_.input<int32_t>(tensors_.batch.paged.sequences);
  stretches_.clear();
  int at = 0;
  for (const Chunk& chunk : chunks) {
    for (int position = chunk.start; position < chunk.end(); ++position, ++at) {
      tokens[at] = chunk.sequence->tokens[position + tensors_.drafting.token_shift()];
      positions[at] = position;
      sequences[at] = std::ssize(stretches_);
    }
    stretches_.push_back({chunk.start, chunk.count});
  }
  for (; at < bucket_.tokens; ++at) {
    tokens[at] = sequences[at] = 0;
    positions[at] = -1;
  }
}

void StepPlan::write_tables(std::span<const Chunk> chunks) {
  for (size_t i = 0; i < chunks.size(); ++i) {
    const auto write = [&](const Tensor& table, std::span<const int32_t> row, size_t known) {
      if (table)
        std::ranges::copy(row.subspan(known), plan_.input<int32_t>(table).begin() + i * table.shape()[1] + known);
    };
    const Sequence& sequence = *chunks[i].sequence;
    const TableRow known = table_rows_[i].admission == sequence.admission ? table_rows_[i] : TableRow{};
    write(tensors_.batch.paged.page_table, sequence.pages, known.pages);
    write(tensors_.window_table, sequence.state.window_pages, known.window_pages);
    write(tensors_.slots, chunks[i].slots(), 0);
    table_rows_[i] = {sequence.admission, sequence.pages.size(), sequence.state.window_pages.size()};
  }
}

void StepPlan::write_wanted(std::span<const Chunk> chunks) {
  auto wanted = plan_.input<int32_t>(tensors_.batch.wanted);
  int end = 0;
  for (const Chunk& chunk : chunks) {
    end += chunk.count;
    std::iota(wanted.begin(), wanted.begin() + chunk.rows, end - chunk.rows);
    wanted = wanted.subspan(chunk.rows);
  }
  std::ranges::fill(wanted, 0);
}

void StepPlan::write_sampling(std::span<const Chunk> chunks) {
  const auto options = plan_.input<portable::SamplingRow>(tensors_.sampling);
  const auto adjustments = plan_.input<portable::LogitAdjustment>(tensors_.adjustments);
  const size_t width = bucket_.adjustments;
  for (int row = 0; row < bucket_.rows; ++row) {  // rows that nobody reads take the cheapest path
    options[row] = {.temperature = 0, .top_p = 1};
    adjustments[row * width].token = -1;
  }
  int end_row = 0;
  for (const Chunk& chunk : chunks) {
    end_row += chunk.rows;
    Sequence& sequence = *chunk.sequence;
    for (int row = end_row - chunk.drawing_rows(); row < end_row; ++row) {
      const int known = std::ssize(sequence.tokens) - (end_row - 1 - row);  // the tokens before the row's
      sequence.sampler->observe(sequence.tokens, known);
      options[row] = sequence.sampler->row(known - std::ssize(sequence.request.prompt));
      sequence.sampler->write_adjustments(adjustments.subspan(row * width, width));
      if (!bucket_.masked) continue;
      const size_t words = tensors_.masks.shape()[1];
      sequence.constraint_at(known).write_mask(plan_.input<uint32_t>(tensors_.masks).subspan(row * words, words));
    }
  }
}

std::span<const float> StepPlan::logits(int row, bool hidden) {
  const Tensor& rows = hidden ? tensors_.hidden : tensors_.logits;
  return plan_.output<float>(rows).subspan(row * rows.shape()[1], rows.shape()[1]);
}

std::vector<TokenLogprob> StepPlan::logprobs(int row, int alternatives) {
  const int64_t width = tensors_.ranked.shape()[1];
  const auto tokens = plan_.output<int32_t>(tensors_.ranked).subspan(row * width);
  const auto values = plan_.output<float>(tensors_.logprobs).subspan(row * width);
  std::vector<TokenLogprob> result(std::min<int64_t>(1 + alternatives, width));
  for (size_t i = 0; i < result.size(); ++i) result[i] = {tokens[i], values[i]};
  return result;
}

StepPlan& PlanCache::get(const Bucket& bucket) {
  pipeline_.wait(residence_.stages());
  const auto serves = [&](StepPlan& plan) { return plan.bucket() == bucket && !pipeline_.is_running(plan.plan()); };
  if (const auto known = std::ranges::find_if(plans_, serves); known != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, known);
    return plans_.front();
  }
  finish();
  log(LogLevel::debug, "planning a step of {} tokens, {} sequences and {} rows", bucket.tokens, bucket.sequences,
      bucket.rows);
  host_bytes_ += plans_.emplace_front(model_, cache_, residence_, pipeline_, bucket).host_bytes();
  while (plans_.size() > kMaxPlans || (plans_.size() > 1 && host_bytes_ > kMaxHostBytes)) {
    host_bytes_ -= plans_.back().host_bytes();
    plans_.pop_back();
  }
  return plans_.front();
}

StepPlan& PlanCache::latest() {
  require(!plans_.empty(), "no step has run yet");
  return plans_.front();
}

}  // namespace skerry
