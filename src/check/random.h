#pragma once

#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

#include "graph/host_tensor.h"

namespace skerry::check {

class Random {
 public:
  explicit Random(std::string_view seed);

  std::mt19937_64& engine() { return engine_; }
  int32_t below(int64_t limit) { return static_cast<int32_t>(engine_() % limit); }
  float uniform(float low, float high) { return low + (high - low) * static_cast<float>(engine_() >> 40) * 0x1p-24f; }
  std::vector<float> uniform(int64_t count, float low, float high);

  // 0 to count - 1, in any order.
  std::vector<int32_t> permutation(int64_t count);

  // Valid blocks of any weight format, with every field random and weights about as large as a trained model's.
  HostTensor weights(Type type, const Shape& shape);

 private:
  std::mt19937_64 engine_;
};

}  // namespace skerry::check
