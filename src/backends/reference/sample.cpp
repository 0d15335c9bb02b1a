#include "backends/reference/sample.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace skerry::reference {

std::vector<float> adjusted_logits(const SampleStep& step, Memory& memory, int64_t row) {
  const size_t vocabulary = step.logits.shape[1], count = step.adjustments.shape[1];
  const float* start = memory.at(step.logits) + row * vocabulary;
  std::vector<float> logits(start, start + vocabulary);
  for (const auto& adjustment :
       std::span(memory.at<portable::LogitAdjustment>(step.adjustments) + row * count, count)) {
    if (adjustment.token < 0) break;
    if (adjustment.token < std::ssize(logits)) logits[adjustment.token] = adjustment.apply(logits[adjustment.token]);
  }
  std::ranges::replace_if(logits, [](float logit) { return std::isnan(logit); }, -HUGE_VALF);
  return logits;
}

float lowest_kept(std::vector<float> logits, const portable::SamplingRow& options) {
  std::ranges::sort(logits, std::greater());
  const auto weight = [largest = double{logits[0]}](float logit) { return std::exp(logit - largest); };
  const auto keep_down_to = [&](float lowest) { std::erase_if(logits, [=](float logit) { return logit < lowest; }); };

  if (options.top_k > 0 && options.top_k < std::ssize(logits)) keep_down_to(logits[options.top_k - 1]);
  if (options.top_p < 1) {
    double total = 0, held = weight(logits[0]);
    for (const float logit : logits) total += weight(logit);
    size_t count = 1;
    while (count < logits.size() && held < options.top_p * total) held += weight(logits[count++]);
    keep_down_to(logits[count - 1]);
  }
  while (logits.size() > 1 && weight(logits.back()) < options.min_p) logits.pop_back();
  return logits.back();
}

int32_t draw(const std::vector<float>& logits, const portable::SamplingRow& options) {
  const auto largest = std::ranges::max_element(logits);
  auto winner = static_cast<int32_t>(largest - logits.begin());
  if (options.temperature <= 0 || std::isinf(*largest)) return winner;

  const float lowest = lowest_kept(logits, options);
  float best = -HUGE_VALF;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < lowest) continue;
    const float score = portable::race_score(options, token, logits[token] - *largest);
    if (score > best) {
      best = score;
      winner = token;
    }
  }
  return winner;
}

void run(const SampleStep& step, Memory& memory) {
  const auto* options = memory.at<portable::SamplingRow>(step.options);
  for (int64_t row = 0; row < step.logits.shape[0]; ++row) {
    memory.at<int32_t>(step.out)[row] = draw(adjusted_logits(step, memory, row), options[row]);
  }
}

}  // namespace skerry::reference
