#include "backends/reference/attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "portable/cache.h"

namespace skerry::reference {
namespace {

template <class PagedStep>
int64_t slot_of(const PagedStep& step, Memory& memory, int64_t token, int64_t position, int64_t kv_head) {
  const Shape &table = step.page_table.shape, &cache = step.keys.shape;
  const int64_t sequence = memory.at<int32_t>(step.sequences)[token], page_size = cache[2];
  require(sequence >= 0 && sequence < table[0] && position / page_size < table[1],
          "attention: position {} of sequence {} is outside the page table of {}", position, sequence, table);
  const int64_t page = memory.at<int32_t>(step.page_table)[sequence * table[1] + position / page_size];
  require(page >= 0 && page < cache[0], "attention: page {} is outside the cache of {}", page, cache);
  return ((page * cache[1] + kv_head) * page_size + position % page_size) * cache[3];
}

template <class Format>
void quantise(std::span<const float> head, std::byte* to) {
  auto* block = reinterpret_cast<Format::Block*>(to);
  for (size_t i = 0; i < head.size(); i += portable::kCacheBlock)
    portable::quantise_for_cache<Format>(&head[i], *block++);
}

void write_cache(const Operand& cache, Memory& memory, int64_t slot, std::span<const float> head) {
  std::byte* to = memory.address(cache) + byte_size(cache.type, slot);
  if (cache.type == Type::Q8_0) return quantise<portable::Q8_0>(head, to);
  if (cache.type == Type::Q4_0) return quantise<portable::Q4_0>(head, to);
  std::ranges::transform(head, reinterpret_cast<uint16_t*>(to),
                         cache.type == Type::F16 ? portable::to_f16 : portable::to_bf16);
}

void store(const AttentionStep& step, Memory& memory, int64_t token, int64_t kv_head) {
  const int64_t slot = own_slot(step, memory, token, kv_head);
  const int64_t size = step.k.shape[2];
  if (slot < 0) return;
  write_cache(step.keys, memory, slot, mixed(head_of(step.k, memory, token, kv_head), size, step.key_mixing()));
  write_cache(step.values, memory, slot, mixed(head_of(step.v, memory, token, kv_head), size, step.value_mixing()));
}

void attend(const AttentionStep& step, Memory& memory, int64_t token, int64_t head) {
  std::vector<float> value(step.q.shape[2]);
  std::vector<double> sums(value.size());
  for (const Seen& one : seen_by(step, memory, token, head)) {
    read_cache(step.values, memory, one.slot, value);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += one.weight * value[i];
  }
  const int32_t width = step.value_mixing();
  std::ranges::transform(sums, value.begin(), [&](double sum) { return sum * width; });
  std::ranges::copy(mixed(value.data(), std::ssize(value), width), head_of(step.out, memory, token, head));
}

double dot(std::span<const float> key, const float* q) {
  return std::transform_reduce(key.begin(), key.end(), q, 0.0, std::plus(), std::multiplies<double>());
}

int64_t horizon_of(const AttentionStep& step, Memory& memory, int64_t token) {
  const int32_t own = memory.at<int32_t>(step.positions)[token];
  const int32_t horizon = step.horizons ? memory.at<int32_t>(step.horizons)[token] : own;
  require(horizon >= own, "attention: the horizon of position {} cannot lie before it, got {}", own, horizon);
  return horizon;
}

}  // namespace

std::vector<float> mixed(const float* head, int64_t size, int32_t width) {
  std::vector<float> result(head, head + size);
  portable::mix_groups(result.data(), static_cast<int32_t>(size), width);
  return result;
}

void read_cache(const Operand& cache, Memory& memory, int64_t slot, std::span<float> head) {
  unpack(cache.type, memory.address(cache) + byte_size(cache.type, slot), head);
}

int64_t own_slot(const AttentionStep& step, Memory& memory, int64_t token, int64_t kv_head) {
  const int64_t position = memory.at<int32_t>(step.positions)[token];
  return position < 0 ? -1 : slot_of(step, memory, token, position, kv_head);
}

std::vector<Seen> seen_by(const AttentionStep& step, Memory& memory, int64_t token, int64_t head) {
  const int64_t own = memory.at<int32_t>(step.positions)[token], heads = step.q.shape[1];
  if (own < 0) return {};
  const int64_t first = step.window == 0 ? 0 : std::max<int64_t>(0, own + 1 - step.window);
  const int64_t last = horizon_of(step, memory, token), kv_head = head / (heads / step.keys.shape[1]);
  const double slope =
      step.max_bias == 0 ? 0 : portable::AlibiSlopes{heads, step.max_bias}.at<double>({{0, head, 0, 0}});
  const double cap = step.logit_cap, sink = step.sinks ? memory.at(step.sinks)[head] : -HUGE_VAL;
  const std::vector<float> q = mixed(head_of(step.q, memory, token, head), step.q.shape[2], step.key_mixing());
  const double scale = double{step.scale} * step.key_mixing();

  std::vector<Seen> seen;
  std::vector<float> key(step.q.shape[2]);
  double largest = sink;
  for (int64_t position = first; position <= last; ++position) {
    if (step.mask && memory.at(step.mask)[token * step.mask.shape[1] + position / step.mask_block] == 0) continue;
    const int64_t slot = slot_of(step, memory, token, position, kv_head);
    read_cache(step.keys, memory, slot, key);
    const double product = scale * dot(key, q.data());
    const double bias = slope * static_cast<double>(std::abs(own - position));
    seen.push_back({slot, product, bias, (cap == 0 ? product : cap * std::tanh(product / cap)) - bias});
    largest = std::max(largest, seen.back().weight);
  }
  double total = std::exp(sink - largest);
  for (Seen& one : seen) {
    one.weight = std::exp(one.weight - largest);
    total += one.weight;
  }
  for (Seen& one : seen) one.weight /= total;
  return seen;
}

void run(const AttentionStep& step, Memory& memory) {
  for (int64_t token = 0; step.k && token < step.k.shape[0]; ++token) {
    for (int64_t head = 0; head < step.k.shape[1]; ++head) store(step, memory, token, head);
  }
  for (int64_t token = 0; token < step.q.shape[0]; ++token) {
    for (int64_t head = 0; head < step.q.shape[1]; ++head) attend(step, memory, token, head);
  }
}

std::vector<int64_t> whole_blocks(const BlockScoresStep& step, Memory& memory, int64_t token) {
  std::vector<int64_t> slots;
  for (int64_t last = step.block - 1; last <= memory.at<int32_t>(step.positions)[token]; last += step.block) {
    slots.push_back(slot_of(step, memory, token, last, 0));
  }
  return slots;
}

void run(const BlockScoresStep& step, Memory& memory) {
  std::vector<float> key(step.q.shape[2]);
  for (int64_t token = 0; token < step.q.shape[0]; ++token) {
    float* out = memory.at(step.out) + token * step.out.shape[1];
    std::fill_n(out, step.out.shape[1], -INFINITY);
    for (const int64_t slot : whole_blocks(step, memory, token)) {
      read_cache(step.keys, memory, slot, key);
      double sum = 0;
      for (int64_t head = 0; head < step.q.shape[1]; ++head) {
        sum += std::max(dot(key, head_of(step.q, memory, token, head)), 0.0);
      }
      *out++ = static_cast<float>(sum);
    }
    *out = INFINITY;
  }
}

}  // namespace skerry::reference
