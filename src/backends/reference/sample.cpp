// The steps of portable/sampling.h, by sorting.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "backends/reference/kernels.h"
#include "portable/sampling.h"

namespace skerry::reference {
namespace {

using portable::LogitAdjustment;
using portable::SamplingRow;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

void adjust(std::vector<float>& logits, std::span<const LogitAdjustment> adjustments) {
  for (const LogitAdjustment& adjustment : adjustments) {
    if (adjustment.token < 0) break;
    if (adjustment.token < std::ssize(logits)) logits[adjustment.token] = adjustment.apply(logits[adjustment.token]);
  }
  std::ranges::replace_if(logits, [](float logit) { return std::isnan(logit); }, -kInfinity);
}

// The smallest logit that passes top_k, top_p and min_p.
float lowest_kept(std::vector<float> kept, const SamplingRow& row) {
  std::ranges::sort(kept, std::greater());
  const auto weight = [largest = double{kept[0]}](float logit) { return std::exp(logit - largest); };
  const auto keep_down_to = [&](float lowest) { std::erase_if(kept, [=](float logit) { return logit < lowest; }); };

  if (row.top_k > 0 && row.top_k < std::ssize(kept)) keep_down_to(kept[row.top_k - 1]);
  if (row.top_p < 1) {
    double total = 0;
    for (const float logit : kept) total += weight(logit);
    size_t count = 1;
    for (double held = weight(kept[0]); count < kept.size() && held < row.top_p * total;) held += weight(kept[count++]);
    keep_down_to(kept[count - 1]);
  }
  while (kept.size() > 1 && weight(kept.back()) < row.min_p) kept.pop_back();
  return kept.back();
}

int32_t draw(const std::vector<float>& logits, const SamplingRow& row) {
  const auto largest = std::ranges::max_element(logits);
  auto winner = static_cast<int32_t>(largest - logits.begin());
  if (row.temperature <= 0 || std::isinf(*largest)) return winner;

  const float lowest = lowest_kept(logits, row);
  float best = -kInfinity;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < lowest) continue;
    const float score = portable::race_score(row, token, logits[token] - *largest);
    if (score > best) {
      best = score;
      winner = token;
    }
  }
  return winner;
}

}  // namespace

void run(const SampleStep& step, Memory& memory) {
  const size_t vocabulary = step.logits.shape[1], count = step.adjustments.shape[1];
  for (int64_t row = 0; row < step.logits.shape[0]; ++row) {
    const float* start = memory.at(step.logits) + row * vocabulary;
    std::vector<float> logits(start, start + vocabulary);
    adjust(logits, {memory.at<LogitAdjustment>(step.adjustments) + row * count, count});
    memory.at<int32_t>(step.out)[row] = draw(logits, memory.at<SamplingRow>(step.options)[row]);
  }
}

}  // namespace skerry::reference
