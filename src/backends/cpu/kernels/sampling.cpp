// The steps of portable/sampling.h, each a few passes over the logits. Arrays are padded with -infinity to whole
// vectors.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/sampling.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

using portable::SamplingRow;

HWY_INLINE void pad(float* values, int count) { hn::StoreU(hn::Set(df, -kInfinity), df, values + count); }

// Makes each NaN -infinity, and gives the largest.
float clean(float* logits, int count) {
  Floats largest = hn::Set(df, -kInfinity);
  for (int i = 0; i < count; i += kLanes) {
    const Floats raw = hn::LoadU(df, logits + i), logit = hn::IfThenElse(hn::IsNaN(raw), hn::Set(df, -kInfinity), raw);
    hn::StoreU(logit, df, logits + i);
    largest = hn::Max(largest, logit);
  }
  return hn::ReduceMax(df, largest);
}

int find(const float* values, float wanted) {
  for (int i = 0;; i += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(df, hn::LoadU(df, values + i) == hn::Set(df, wanted));
    if (lane >= 0) return i + static_cast<int>(lane);
  }
}

// Keeps the values strictly between two bounds, and gives their count. `out` may be `values`.
int keep_between(const float* values, int count, float low, float high, float* out) {
  int kept = 0;
  for (int i = 0; i < count; i += kLanes) {
    const Floats v = hn::LoadU(df, values + i);
    const auto inside = hn::And(v > hn::Set(df, low), v < hn::Set(df, high));
    hn::StoreU(hn::Compress(v, inside), df, out + kept);
    kept += static_cast<int>(hn::CountTrue(df, inside));
  }
  pad(out, kept);
  return kept;
}

struct EachCountsOne {
  HWY_INLINE Floats operator()(Floats) const { return hn::Set(df, 1.0f); }
};

struct ByProbability {
  float largest;
  HWY_INLINE Floats operator()(Floats logits) const { return exponential(logits - hn::Set(df, largest)); }
};

// The weight of the values that are at least `lowest`, which is finite.
template <class Weight>
double weigh(const float* values, int count, float lowest, Weight weight) {
  constexpr int kStretch = 32 * kLanes;
  double total = 0;
  for (int start = 0; start < count; start += kStretch) {
    Floats sum = hn::Zero(df);
    for (int i = start; i < std::min(count, start + kStretch); i += kLanes) {
      const Floats v = hn::LoadU(df, values + i);
      sum = sum + hn::IfThenElseZero(v >= hn::Set(df, lowest), weight(v));
    }
    total += hn::ReduceSum(df, sum);
  }
  return total;
}

// The largest logit such that those from it up weigh `goal`, by quickselect; `lowest` if none above that does.
template <class Weight>
float cut_at(const float* logits, int count, float lowest, double goal, Weight weight, float* rest) {
  count = keep_between(logits, count, lowest, kInfinity, rest);
  for (uint32_t round = 1; count > 0; ++round) {
    const float pivot = rest[portable::scramble(round) % count];
    const double held = weigh(rest, count, pivot, weight);
    if (held >= goal) {
      lowest = pivot;
      count = keep_between(rest, count, pivot, kInfinity, rest);
    } else {
      goal -= held;
      count = keep_between(rest, count, -kInfinity, pivot, rest);
    }
  }
  return lowest;
}

float lowest_kept(const float* logits, int count, float largest, const SamplingRow& row, float* scratch) {
  float lowest = std::numeric_limits<float>::lowest();
  if (row.top_k > 0 && row.top_k < count) lowest = cut_at(logits, count, lowest, row.top_k, EachCountsOne{}, scratch);
  if (row.top_p < 1) {
    const ByProbability probability{largest};
    lowest = cut_at(logits, count, lowest, row.top_p * weigh(logits, count, lowest, probability), probability, scratch);
  }
  if (row.min_p > 0) lowest = std::max(lowest, largest + std::log(std::min(row.min_p, 1.0f)));
  return lowest;
}

// Scores only the tokens whose bound reaches the best so far.
int32_t race(const float* logits, int count, float lowest, int32_t favourite, const SamplingRow& row) {
  const float largest = logits[favourite];
  int32_t winner = favourite;
  float best = portable::race_score(row, favourite, 0);
  for (int32_t first = 0; first < count; first += kLanes) {
    const Floats v = hn::LoadU(df, logits + first);
    const auto kept = v >= hn::Set(df, lowest);
    if (hn::AllFalse(df, kept)) continue;

    float uniform[kLanes];
    for (int i = 0; i < kLanes; ++i) uniform[i] = portable::race_uniform(row, first + i);
    // A float's bits are a line just under its logarithm. The margin covers rounding.
    const Floats bits = hn::ConvertTo(df, hn::BitCast(di, hn::LoadU(df, uniform)));
    const Floats noise =
        hn::NegMulAdd(bits, hn::Set(df, 0.69314718f * 0x1p-23f), hn::Set(df, 127 * 0.69314718f + 0.01f));
    const Floats bound = (v - hn::Set(df, largest)) / hn::Set(df, row.temperature) + noise;
    if (hn::AllFalse(df, hn::And(kept, bound >= hn::Set(df, best)))) continue;

    for (int32_t token = first; token < first + kLanes; ++token) {
      if (logits[token] < lowest) continue;
      const float score = portable::race_score(row, token, logits[token] - largest);
      if (score > best || (score == best && token < winner)) {
        best = score;
        winner = token;
      }
    }
  }
  return winner;
}

int32_t sample(const float* raw, int32_t count, const SamplingRow& row,
               std::span<const portable::LogitAdjustment> adjustments, float* scratch) {
  float* logits = scratch;
  std::copy_n(raw, count, logits);
  pad(logits, count);
  for (const portable::LogitAdjustment& adjustment : adjustments) {
    if (adjustment.token < 0) break;
    if (adjustment.token < count) logits[adjustment.token] = adjustment.apply(logits[adjustment.token]);
  }
  const float largest = clean(logits, count);
  const int32_t favourite = find(logits, largest);
  if (row.temperature <= 0 || std::isinf(largest)) return favourite;
  return race(logits, count, lowest_kept(logits, count, largest, row, logits + count + kLanes), favourite, row);
}

}  // namespace

void add_sampling(Kernels& kernels) { kernels.sample = sample; }

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
