#include "backends/reference/attention.h"

#include <algorithm>
#include <cmath>

#include "check/bounds/error_model.h"
#include "portable/cache.h"

namespace skerry::check {
namespace {

using reference::head_of;

// The softmax may use a short polynomial for exp, which errs some thirty times less than the cache's f16.
constexpr double kExpSpread = 0x1p-19;

// An element that is not exact may cross to the next level, and may move its block's unit or even turn its sign. So
// its spread is the furthest that the stored value goes as either ranges over what is allowed.
template <int kBits>
void quantised_spreads(const float* block, float* spreads) {
  constexpr int kCount = portable::kCacheBlock;
  const auto stored = [](float x, float unit) { return portable::cache_level<kBits>(x, unit) * unit; };
  const float unit = portable::from_f16(portable::cache_unit_of<kBits>(block));
  float low[kCount], high[kCount], least_extreme = 0;
  for (int i = 0; i < kCount; ++i) {
    const auto reach = static_cast<float>(kSpreadsAllowed * spreads[i]);
    low[i] = block[i] - reach, high[i] = block[i] + reach;
    least_extreme = std::max(least_extreme, std::abs(block[i]) - reach);
  }
  std::fill_n(spreads, kCount, 0.0f);
  for (int extreme = 0; extreme < kCount; ++extreme) {
    if (std::max(-low[extreme], high[extreme]) < least_extreme) continue;
    for (const float end : {low[extreme], high[extreme]}) {
      const float other_unit = portable::from_f16(portable::cache_unit<kBits>(portable::extreme_key(end)));
      for (int i = 0; i < kCount; ++i) {
        const float exact = stored(block[i], unit);
        spreads[i] = std::max(
            {spreads[i], std::abs(stored(low[i], other_unit) - exact), std::abs(stored(high[i], other_unit) - exact)});
      }
    }
  }
}

// Turns the spreads of a head into those of what the cache holds.
void round_spreads(Type type, const float* head, std::span<float> spreads) {
  if (info(type).block_weights > 1) {
    for (size_t i = 0; i < spreads.size(); i += portable::kCacheBlock) {
      (type == Type::Q8_0 ? quantised_spreads<8> : quantised_spreads<4>)(head + i, &spreads[i]);
    }
    return;
  }
  // A value that is not exact may round to its other neighbour.
  const double relative = type == Type::BF16 ? kBF16Spread : kF16Spread;
  for (size_t i = 0; i < spreads.size(); ++i) {
    if (spreads[i] != 0) spreads[i] += relative * std::abs(head[i]) + 0x1p-25;
  }
}

void store_spreads(const AttentionStep& step, const Operand& x, Type type, Tracked memory, std::span<float> cache) {
  for (int64_t token = 0; x && token < x.shape[0]; ++token) {
    for (int64_t head = 0; head < x.shape[1]; ++head) {
      const int64_t slot = reference::own_slot(step, memory.values, token, head);
      if (slot < 0) continue;
      const float* values = head_of(x, memory.values, token, head);
      for (int64_t i = 0; i < x.shape[2]; ++i) cache[slot + i] = memory.spread(x, values + i - memory.values.at(x));
      round_spreads(type, values, cache.subspan(slot, x.shape[2]));
    }
  }
}

// The variance of a score, from that of its product. A cap flattens the product's error, and its tanh may be
// made of an exp.
double score_variance(const AttentionStep& step, const reference::Seen& one, double product_variance) {
  const double cap = step.logit_cap, own = square(kF32Spread * std::log(one.weight + 1e-30));
  const double nearest = std::max(0.0, std::abs(one.product) - kSpreadsAllowed * std::sqrt(product_variance));
  const double slope = cap == 0 ? 1 : 1 - square(std::tanh(nearest / cap));
  return square(slope) * product_variance + square(kF32Spread * cap) + square(kF32Spread * one.bias) + own;
}

// An error in a score moves the output towards that position's value, by its share of the softmax.
void follow_head(const AttentionStep& step, Tracked memory, double half_spread, const float* key_spreads,
                 const float* value_spreads, int64_t token, int64_t head) {
  const int64_t size = step.q.shape[2];
  const float *q = head_of(step.q, memory.values, token, head), *out = head_of(step.out, memory.values, token, head);
  const std::vector<reference::Seen> seen = reference::seen_by(step, memory.values, token, head);
  const double weight_spread = half_spread + kExpSpread + sum_spread(std::ssize(seen));
  // A level times its unit has more digits than an f16.
  const auto widening = [&](const Operand& cache) { return info(cache.type).block_weights > 1 ? half_spread : 0; };
  const double key_widening = widening(step.keys), value_widening = widening(step.values);

  std::vector<double> q_variances(size), variances(size);
  for (int64_t i = 0; i < size; ++i) {
    const double inherited = memory.spread(step.q, q + i - memory.values.at(step.q));
    q_variances[i] = square(inherited) + square((half_spread + sum_spread(size)) * q[i]) + square(key_widening * q[i]);
    variances[i] = square(weight_spread * out[i]);
  }
  std::vector<float> key(size), value(size);
  double sink_weight = 1;
  for (const reference::Seen& one : seen) {
    reference::read_cache(step.keys, memory.values, one.slot, key);
    reference::read_cache(step.values, memory.values, one.slot, value);
    double product_variance = 0;
    for (int64_t i = 0; i < size; ++i) {
      product_variance += q_variances[i] * square(key[i]) + square(q[i] * key_spreads[one.slot + i]);
    }
    const double variance = score_variance(step, one, square(step.scale) * product_variance);
    // A small weight falls below f16's normal range, where its error no longer shrinks with it.
    const double weight_variance = square(weight_spread * one.weight + half_spread * 0x1p-14 / std::sqrt(seen.size())) +
                                   square(value_widening * one.weight);
    for (int64_t i = 0; i < size; ++i) {
      variances[i] +=
          square(one.weight) * (variance * square(value[i] - out[i]) + square(value_spreads[one.slot + i])) +
          weight_variance * square(value[i]);
    }
    sink_weight -= one.weight;
  }
  double sink_spread = 0;
  if (step.sinks && std::isfinite(memory.values.at(step.sinks)[head])) {
    sink_spread = memory.spread(step.sinks, head) + kF32Spread * std::abs(memory.values.at(step.sinks)[head]);
  }
  float* spreads = head_of(step.out, memory.spreads, token, head);
  for (int64_t i = 0; i < size; ++i) spreads[i] = std::sqrt(variances[i] + square(sink_weight * sink_spread * out[i]));
}

}  // namespace

void follow_attention(const AttentionStep& step, Tracked memory, const Rounding& rounding,
                      std::vector<float>& key_spreads, std::vector<float>& value_spreads) {
  store_spreads(step, step.k, step.keys.type, memory, key_spreads);
  store_spreads(step, step.v, step.values.type, memory, value_spreads);
  const double half_spread = !rounding.half ? 0 : step.keys.type == Type::BF16 ? kBF16Spread : kF16Spread;
  for (int64_t token = 0; token < step.q.shape[0]; ++token) {
    for (int64_t head = 0; head < step.q.shape[1]; ++head) {
      follow_head(step, memory, half_spread, key_spreads.data(), value_spreads.data(), token, head);
    }
  }
}

}  // namespace skerry::check
