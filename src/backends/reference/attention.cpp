#include "backends/reference/attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "portable/half.h"

namespace skerry::reference {
namespace {

int64_t slot_of(const AttentionStep& step, Memory& memory, int64_t token, int64_t position, int64_t kv_head) {
  const Shape &table = step.page_table.shape, &cache = step.keys.shape;
  const int64_t sequence = memory.at<int32_t>(step.sequences)[token], page_size = cache[2];
  require(sequence >= 0 && sequence < table[0] && position / page_size < table[1],
          "attention: position {} of sequence {} is outside the page table of {}", position, sequence, table);
  const int64_t page = memory.at<int32_t>(step.page_table)[sequence * table[1] + position / page_size];
  require(page >= 0 && page < cache[0], "attention: page {} is outside the cache of {}", page, cache);
  return ((page * cache[1] + kv_head) * page_size + position % page_size) * cache[3];
}

void store(const AttentionStep& step, Memory& memory, int64_t token, int64_t kv_head) {
  const int64_t slot = own_slot(step, memory, token, kv_head), size = step.k.shape[2];
  if (slot < 0) return;
  const float *k = head_of(step.k, memory, token, kv_head), *v = head_of(step.v, memory, token, kv_head);
  std::transform(k, k + size, memory.at<uint16_t>(step.keys) + slot, portable::to_f16);
  std::transform(v, v + size, memory.at<uint16_t>(step.values) + slot, portable::to_f16);
}

void attend(const AttentionStep& step, Memory& memory, int64_t token, int64_t head) {
  const uint16_t* values = memory.at<uint16_t>(step.values);
  std::vector<double> sums(step.v.shape[2]);
  for (const auto& [slot, weight] : seen_by(step, memory, token, head)) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * portable::from_f16(values[slot + i]);
  }
  std::ranges::copy(sums, head_of(step.out, memory, token, head));
}

}  // namespace

int64_t own_slot(const AttentionStep& step, Memory& memory, int64_t token, int64_t kv_head) {
  const int64_t position = memory.at<int32_t>(step.positions)[token];
  return position < 0 ? -1 : slot_of(step, memory, token, position, kv_head);
}

std::vector<Seen> seen_by(const AttentionStep& step, Memory& memory, int64_t token, int64_t head) {
  const int64_t last = memory.at<int32_t>(step.positions)[token];
  const int64_t first = step.window == 0 ? 0 : std::max<int64_t>(0, last + 1 - step.window);
  const int64_t kv_head = head / (step.q.shape[1] / step.k.shape[1]), size = step.q.shape[2];
  const float* q = head_of(step.q, memory, token, head);
  const uint16_t* keys = memory.at<uint16_t>(step.keys);
  const auto product = [](double a, uint16_t b) { return a * portable::from_f16(b); };

  std::vector<Seen> seen;
  double largest = -HUGE_VAL, total = 0;
  for (int64_t position = first; position <= last; ++position) {
    const int64_t slot = slot_of(step, memory, token, position, kv_head);
    const double score = step.scale * std::transform_reduce(q, q + size, keys + slot, 0.0, std::plus(), product);
    seen.push_back({slot, score});
    largest = std::max(largest, score);
  }
  for (Seen& one : seen) {
    one.weight = std::exp(one.weight - largest);
    total += one.weight;
  }
  for (Seen& one : seen) one.weight /= total;
  return seen;
}

void run(const AttentionStep& step, Memory& memory) {
  for (int64_t token = 0; token < step.k.shape[0]; ++token) {
    for (int64_t head = 0; head < step.k.shape[1]; ++head) store(step, memory, token, head);
  }
  for (int64_t token = 0; token < step.q.shape[0]; ++token) {
    for (int64_t head = 0; head < step.q.shape[1]; ++head) attend(step, memory, token, head);
  }
}

}  // namespace skerry::reference
