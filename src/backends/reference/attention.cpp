#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/kernels.h"
#include "portable/half.h"

namespace skerry::reference {
namespace {

class Attention {
 public:
  Attention(const AttentionStep& step, Memory& memory)
      : step_(step), memory_(memory), size_(step.q.shape[2]), kv_heads_(step.k.shape[1]) {}

  void store(int64_t token) {
    if (position(token) < 0) return;
    for (int64_t head = 0; head < kv_heads_; ++head) {
      const int64_t slot = slot_of(token, position(token), head);
      const float *k = head_of(step_.k, token, head), *v = head_of(step_.v, token, head);
      std::transform(k, k + size_, memory_.at<uint16_t>(step_.keys) + slot, portable::to_f16);
      std::transform(v, v + size_, memory_.at<uint16_t>(step_.values) + slot, portable::to_f16);
    }
  }

  // A padding token sees no position, which leaves its sums at zero.
  void attend(int64_t token, int64_t head) {
    const int64_t last = position(token), kv_head = head / (step_.q.shape[1] / kv_heads_);
    const int64_t first = step_.window == 0 ? 0 : std::max<int64_t>(0, last + 1 - step_.window);
    const float* q = head_of(step_.q, token, head);
    const uint16_t *keys = memory_.at<uint16_t>(step_.keys), *values = memory_.at<uint16_t>(step_.values);

    std::vector<double> weights;
    for (int64_t seen = first; seen <= last; ++seen) {
      const auto product = [](double a, uint16_t b) { return a * portable::from_f16(b); };
      const uint16_t* key = keys + slot_of(token, seen, kv_head);
      weights.push_back(step_.scale * std::transform_reduce(q, q + size_, key, 0.0, std::plus(), product));
    }
    softmax(weights);

    std::vector<double> sums(size_);
    for (int64_t seen = first; seen <= last; ++seen) {
      const uint16_t* value = values + slot_of(token, seen, kv_head);
      for (int64_t i = 0; i < size_; ++i) sums[i] += weights[seen - first] * portable::from_f16(value[i]);
    }
    std::ranges::copy(sums, head_of(step_.out, token, head));
  }

 private:
  static void softmax(std::vector<double>& scores) {
    if (scores.empty()) return;
    const double largest = std::ranges::max(scores);
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - largest);
    for (double& score : scores) score /= total;
  }

  int64_t position(int64_t token) const { return memory_.at<int32_t>(step_.positions)[token]; }

  float* head_of(const Operand& x, int64_t token, int64_t head) const {
    return memory_.at(x) + token * x.strides[0] + head * size_;
  }

  // Where a position of the token's sequence lies in either cache, in elements.
  int64_t slot_of(int64_t token, int64_t position, int64_t head) const {
    const Shape& table = step_.page_table.shape;
    const int64_t sequence = memory_.at<int32_t>(step_.sequences)[token], page_size = step_.keys.shape[2];
    require(sequence >= 0 && sequence < table[0] && position / page_size < table[1],
            "attention: position {} of sequence {} is outside the page table of {}", position, sequence, table);
    const int64_t page = memory_.at<int32_t>(step_.page_table)[sequence * table[1] + position / page_size];
    require(page >= 0 && page < step_.keys.shape[0], "attention: page {} is outside the cache of {}", page,
            step_.keys.shape);
    return ((page * kv_heads_ + head) * page_size + position % page_size) * size_;
  }

  const AttentionStep& step_;
  Memory& memory_;
  int64_t size_, kv_heads_;
};

}  // namespace

void run(const AttentionStep& step, Memory& memory) {
  Attention attention(step, memory);
  for (int64_t token = 0; token < step.q.shape[0]; ++token) attention.store(token);
  for (int64_t token = 0; token < step.q.shape[0]; ++token) {
    for (int64_t head = 0; head < step.q.shape[1]; ++head) attention.attend(token, head);
  }
}

}  // namespace skerry::reference
