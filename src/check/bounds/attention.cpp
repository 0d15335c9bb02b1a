#include "backends/reference/attention.h"

#include <algorithm>
#include <cmath>

#include "check/bounds/error_model.h"
#include "portable/cache.h"

namespace skerry::check {
namespace {

using reference::head_of;
using reference::mixed;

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

// Mixing shares out the errors of a group among all its elements. Every device mixes in one order, and so adds none.
void mix_spreads(std::span<float> spreads, int32_t width, double factor = 1) {
  for (size_t first = 0; width > 1 && first < spreads.size(); first += width) {
    double variance = 0;
    for (const float spread : spreads.subspan(first, width)) variance += square(spread);
    std::fill_n(&spreads[first], width, std::sqrt(variance) * factor / width);
  }
}

std::vector<float> mixed_spreads(const Operand& x, Tracked memory, int64_t token, int64_t head, int32_t width) {
  const int64_t first = head_of(x, memory.values, token, head) - memory.values.at(x);
  std::vector<float> spreads(x.shape[2]);
  for (int64_t i = 0; i < x.shape[2]; ++i) spreads[i] = memory.spread(x, first + i);
  mix_spreads(spreads, width);
  return spreads;
}

void store_spreads(const AttentionStep& step, const Operand& x, Type type, int32_t width, Tracked memory,
                   std::span<float> cache) {
  for (int64_t token = 0; x && token < x.shape[0]; ++token) {
    for (int64_t head = 0; head < x.shape[1]; ++head) {
      const int64_t slot = reference::own_slot(step, memory.values, token, head);
      if (slot < 0) continue;
      std::ranges::copy(mixed_spreads(x, memory, token, head, width), &cache[slot]);
      round_spreads(type, mixed(head_of(x, memory.values, token, head), x.shape[2], width).data(),
                    cache.subspan(slot, x.shape[2]));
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
  const std::vector<float> q = mixed(head_of(step.q, memory.values, token, head), size, step.key_mixing());
  const std::vector<float> q_spreads = mixed_spreads(step.q, memory, token, head, step.key_mixing());
  const std::vector<float> out = mixed(head_of(step.out, memory.values, token, head), size, step.value_mixing());
  const double scale = double{step.scale} * step.key_mixing();
  const std::vector<reference::Seen> seen = reference::seen_by(step, memory.values, token, head);
  const double weight_spread = half_spread + kExpSpread + sum_spread(std::ssize(seen));
  // A level times its unit has more digits than an f16.
  const auto widening = [&](const Operand& cache) { return info(cache.type).block_weights > 1 ? half_spread : 0; };
  const double key_widening = widening(step.keys), value_widening = widening(step.values);

  std::vector<double> q_variances(size), variances(size);
  for (int64_t i = 0; i < size; ++i) {
    q_variances[i] =
        square(q_spreads[i]) + square((half_spread + sum_spread(size)) * q[i]) + square(key_widening * q[i]);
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
    const double variance = score_variance(step, one, square(scale) * product_variance);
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
  mix_spreads({spreads, static_cast<size_t>(size)}, step.value_mixing(), step.value_mixing());
}

}  // namespace

void follow_attention(const AttentionStep& step, Tracked memory, const Rounding& rounding,
                      std::vector<float>& key_spreads, std::vector<float>& value_spreads) {
  store_spreads(step, step.k, step.keys.type, step.key_mixing(), memory, key_spreads);
  store_spreads(step, step.v, step.values.type, step.value_mixing(), memory, value_spreads);
  const double half_spread = !rounding.half ? 0 : step.keys.type == Type::BF16 ? kBF16Spread : kF16Spread;
  for (int64_t token = 0; token < step.q.shape[0]; ++token) {
    for (int64_t head = 0; head < step.q.shape[1]; ++head) {
      follow_head(step, memory, half_spread, key_spreads.data(), value_spreads.data(), token, head);
    }
  }
}

void follow_block_scores(const BlockScoresStep& step, Tracked memory, const std::vector<float>& key_spreads) {
  const int64_t heads = step.q.shape[1], size = step.q.shape[2];
  const double relative = sum_spread(heads * size);
  std::vector<float> key(size);
  for (int64_t token = 0; token < step.q.shape[0]; ++token) {
    const int64_t first = token * heads * size;
    const float *q = memory.values.at(step.q) + first, *out = memory.values.at(step.out) + token * step.out.shape[1];
    float* spreads = memory.spreads.at(step.out) + token * step.out.shape[1];
    std::fill_n(spreads, step.out.shape[1], 0.0f);
    for (const int64_t slot : reference::whole_blocks(step, memory.values, token)) {
      reference::read_cache(step.keys, memory.values, slot, key);
      double variance = square(relative * *out++);
      for (int64_t i = 0; i < heads * size; ++i) {
        if (!std::isfinite(q[i])) continue;  // its head gives exactly 0, or nothing finite
        variance += (square(memory.spread(step.q, first + i)) + square(relative * q[i])) * square(key[i % size]) +
                    heads * square(q[i] * key_spreads[slot + i % size]);
      }
      *spreads++ = std::sqrt(variance);
    }
  }
}

}  // namespace skerry::check
