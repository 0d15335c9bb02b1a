// Sampling as portable/sampling.h defines it, with a threadgroup for each row and no sort: top_k and top_p are
// thresholds on the logits' keys, found a byte at a time. Weights are summed as integers, so their order changes
// nothing.
#include "backends/metal/kernels/common.h"
#include "portable/sampling.h"
#include "portable/scalars.h"

namespace skerry::msl {

SKERRY_FN uint key_of(float value) { return portable::sort_key(as_type<uint>(value), false, false); }

struct Row {
  // The token that comes with the largest key, the lowest among equals.
  SKERRY_FN uint winner(uint key, uint token) const {
    for (int level = 0; level < 2; ++level) {
      const uint best = simd_max(key);
      token = simd_min(key == best ? token : ~0u);
      if (level == 1) break;
      threadgroup_barrier(mem_flags::mem_threadgroup);
      if (index % kLanes == 0) shared->keys[index / kLanes] = best, shared->tokens[index / kLanes] = token;
      threadgroup_barrier(mem_flags::mem_threadgroup);
      key = shared->keys[index % kLanes], token = shared->tokens[index % kLanes];
    }
    return token;
  }

  // There are no atomic sums of 64 bits, so the carry is passed on by hand.
  SKERRY_FN void add(uint bin, ulong weight) const {
    if (weight == 0) return;
    const uint before = atomic_fetch_add_explicit(&shared->low[bin], uint(weight), memory_order_relaxed);
    const uint high = uint((weight + before) >> 32);
    if (high != 0) atomic_fetch_add_explicit(&shared->high[bin], high, memory_order_relaxed);
  }

  SKERRY_FN ulong held(int bin) const {
    return ulong(atomic_load_explicit(&shared->high[bin], memory_order_relaxed)) << 32 |
           atomic_load_explicit(&shared->low[bin], memory_order_relaxed);
  }

  // Among the keys from `lowest` up, the largest at and above which there are `count` logits, or with a count of 0,
  // that share of their softmax.
  SKERRY_FN uint threshold(uint lowest, int count, float share, float top) const {
    ulong wanted = ulong(count);  // only the first thread keeps it up to date
    uint prefix = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      if (index < kBins) {
        atomic_store_explicit(&shared->low[index], 0u, memory_order_relaxed);
        atomic_store_explicit(&shared->high[index], 0u, memory_order_relaxed);
      }
      threadgroup_barrier(mem_flags::mem_threadgroup);
      // Most logits fall in a few bins, so a thread adds to one only when it moves on to another.
      uint bin = 0;
      ulong pending = 0;
      for (int token = index; token < vocabulary; token += kSampleThreads) {
        const uint key = key_of(logits[token]);
        if (key < lowest || key >> shift >> 8 != prefix) continue;
        if ((key >> shift & 255) != bin) add(bin, pending), bin = key >> shift & 255, pending = 0;
        pending += count != 0 ? 1 : ulong(exp(logits[token] - top) * 0x1p40f);
      }
      add(bin, pending);
      threadgroup_barrier(mem_flags::mem_threadgroup);
      if (index == 0) {
        if (shift == 24 && count == 0) {
          ulong total = 0;
          for (int i = 0; i < kBins; ++i) total += held(i);
          wanted = clamp(ulong(float(total) * fmax(share, 0.0f)), ulong(1), total);
        }
        int found = kBins - 1;
        for (; found > 0 && held(found) < wanted; --found) wanted -= held(found);
        shared->prefix = prefix << 8 | uint(found);
      }
      threadgroup_barrier(mem_flags::mem_threadgroup);
      prefix = shared->prefix;
    }
    return prefix;
  }

  const device float* logits;
  threadgroup SampleShared<atomic_uint>* shared;
  int vocabulary, index;
};

SKERRY_FN float as_number(float logit) { return logit != logit ? -INFINITY : logit; }

SKERRY_FN uint draw(Row row, portable::SamplingRow options) {
  uint best = 0, token = ~0u;
  for (int i = row.index; i < row.vocabulary; i += kSampleThreads) {
    if (key_of(row.logits[i]) > best) best = key_of(row.logits[i]), token = uint(i);
  }
  token = row.winner(best, token);
  const float top = row.logits[token];
  if (!(options.temperature > 0) || fabs(top) == INFINITY) return token;

  uint lowest = 0;
  if (options.top_k > 0 && options.top_k < row.vocabulary) lowest = row.threshold(lowest, options.top_k, 0, top);
  if (options.top_p < 1) lowest = row.threshold(lowest, 0, options.top_p, top);
  best = 0;
  for (int i = row.index; i < row.vocabulary; i += kSampleThreads) {
    const float below = row.logits[i] - top;
    if (key_of(row.logits[i]) < lowest || (below != 0 && exp(below) < options.min_p)) continue;
    const uint key = key_of(portable::race_score(options, i, below));
    if (key > best) best = key, token = uint(i);
  }
  return row.winner(best, token);
}

}  // namespace skerry::msl

[[max_total_threads_per_threadgroup(kSampleThreads)]]
kernel void sample_rows(const constant SampleArguments& a [[buffer(0)]], const device float* logits [[buffer(1)]],
                        const device portable::SamplingRow* options [[buffer(2)]],
                        const device portable::LogitAdjustment* adjustments [[buffer(3)]],
                        device float* adjusted [[buffer(4)]], device int* out [[buffer(5)]],
                        threadgroup SampleShared<atomic_uint>* shared [[threadgroup(0)]],
                        uint group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]]) {
  logits += long(group) * a.vocabulary;
  adjusted += long(group) * a.vocabulary;
  adjustments += long(group) * a.adjustments;
  const Row row = {adjusted, shared, a.vocabulary, int(index)};
  for (int token = row.index; token < a.vocabulary; token += kSampleThreads) adjusted[token] = as_number(logits[token]);

  int end = row.index;
  while (end < a.adjustments && adjustments[end].token >= 0) end += kSampleThreads;
  end = min(int(row.winner(0, uint(end))), int(a.adjustments));
  threadgroup_barrier(mem_flags::mem_device);
  for (int i = row.index; i < end; i += kSampleThreads) {
    const int token = adjustments[i].token;
    if (token < a.vocabulary) adjusted[token] = as_number(adjustments[i].apply(logits[token]));
  }
  threadgroup_barrier(mem_flags::mem_device);

  const uint token = draw(row, options[group]);
  if (index == 0) out[group] = int(token);
}
