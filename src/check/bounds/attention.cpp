#include "backends/reference/attention.h"

#include <cmath>

#include "check/bounds/error_model.h"
#include "portable/half.h"

namespace skerry::check {
namespace {

using reference::head_of;

// The softmax may use a short polynomial for exp, which errs some thirty times less than the cache's f16.
constexpr double kExpSpread = 0x1p-19;

// A value that is not exact may round to the other neighbouring f16.
void store_spreads(const AttentionStep& step, const Operand& x, Tracked memory, std::vector<float>& cache) {
  for (int64_t token = 0; token < x.shape[0]; ++token) {
    for (int64_t head = 0; head < x.shape[1]; ++head) {
      const int64_t slot = reference::own_slot(step, memory.values, token, head);
      const float* values = head_of(x, memory.values, token, head);
      for (int64_t i = 0; slot >= 0 && i < x.shape[2]; ++i) {
        const double spread = memory.spread(x, values + i - memory.values.at(x));
        cache[slot + i] = spread == 0 ? 0 : spread + kF16Spread * std::abs(values[i]) + 0x1p-25;
      }
    }
  }
}

// An error in a score moves the output towards that position's value, by its share of the softmax.
void follow_head(const AttentionStep& step, Tracked memory, double half_spread, const float* key_spreads,
                 const float* value_spreads, int64_t token, int64_t head) {
  const int64_t size = step.q.shape[2];
  const float *q = head_of(step.q, memory.values, token, head), *out = head_of(step.out, memory.values, token, head);
  const uint16_t *keys = memory.values.at<uint16_t>(step.keys), *values = memory.values.at<uint16_t>(step.values);
  const std::vector<reference::Seen> seen = reference::seen_by(step, memory.values, token, head);
  const double weight_spread = half_spread + kExpSpread + sum_spread(std::ssize(seen));

  std::vector<double> q_variances(size), variances(size);
  for (int64_t i = 0; i < size; ++i) {
    const double inherited = memory.spread(step.q, q + i - memory.values.at(step.q));
    q_variances[i] = square(inherited) + square((half_spread + sum_spread(size)) * q[i]);
    variances[i] = square(weight_spread * out[i]);
  }
  for (const auto& [slot, weight] : seen) {
    double product_variance = 0;
    for (int64_t i = 0; i < size; ++i) {
      product_variance +=
          q_variances[i] * square(portable::from_f16(keys[slot + i])) + square(q[i] * key_spreads[slot + i]);
    }
    const double score_variance = square(step.scale) * product_variance + square(kF32Spread * std::log(weight + 1e-30));
    // A small weight falls below f16's normal range, where its error no longer shrinks with it.
    const double weight_variance = square(weight_spread * weight + half_spread * 0x1p-14 / std::sqrt(seen.size()));
    for (int64_t i = 0; i < size; ++i) {
      const double value = portable::from_f16(values[slot + i]);
      variances[i] += square(weight) * (score_variance * square(value - out[i]) + square(value_spreads[slot + i])) +
                      weight_variance * square(value);
    }
  }
  float* spreads = head_of(step.out, memory.spreads, token, head);
  for (int64_t i = 0; i < size; ++i) spreads[i] = std::sqrt(variances[i]);
}

}  // namespace

void follow_attention(const AttentionStep& step, Tracked memory, const Rounding& rounding,
                      std::vector<float>& key_spreads, std::vector<float>& value_spreads) {
  store_spreads(step, step.k, memory, key_spreads);
  store_spreads(step, step.v, memory, value_spreads);
  for (int64_t token = 0; token < step.q.shape[0]; ++token) {
    for (int64_t head = 0; head < step.q.shape[1]; ++head) {
      follow_head(step, memory, rounding.half ? kF16Spread : 0, key_spreads.data(), value_spreads.data(), token, head);
    }
  }
}

}  // namespace skerry::check
