#include "check/bounds/sample.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/sample.h"

namespace skerry::check {
namespace {

// Of a share of the softmax summed in f32, and of a race's score.
constexpr float kShareTolerance = 2e-5f, kScoreTolerance = 1e-4f;

portable::SamplingRow widened(portable::SamplingRow options, float share) {
  if (options.top_p < 1) options.top_p *= 1 + share;
  options.min_p *= 1 - share;
  return options;
}

}  // namespace

bool could_draw(const SampleStep& step, reference::Memory& memory, int64_t row, int32_t token) {
  const std::vector<float> logits = reference::adjusted_logits(step, memory, row);
  const portable::SamplingRow options = memory.at<portable::SamplingRow>(step.options)[row];
  if (token < 0 || token >= std::ssize(logits)) return false;
  if (token == reference::draw(logits, options)) return true;
  if (options.temperature <= 0) return false;

  // It may be kept, and is not clearly beaten by any token that must be.
  const float largest = std::ranges::max(logits);
  const auto score = [&](int32_t id) { return portable::race_score(options, id, logits[id] - largest); };
  const int32_t rival = reference::draw(logits, widened(options, -kShareTolerance));
  return logits[token] >= reference::lowest_kept(logits, widened(options, kShareTolerance)) &&
         score(token) >= score(rival) - kScoreTolerance;
}

}  // namespace skerry::check
