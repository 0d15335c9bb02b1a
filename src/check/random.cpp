#include "check/random.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

namespace skerry::check {
namespace {

constexpr float kLargestWeight = 0.1f;
constexpr size_t kStockBlocks = 2048;

bool is_near(float magnitude, float largest, float least_share) {
  return magnitude <= largest && magnitude >= least_share * largest;
}

// Scales and mins must be of one size, or an error in the smaller would hide under the bound for the larger.
template <class Format, class Form = typename Format::Form>
bool is_plausible(const typename Format::Block& block) {
  if constexpr (Form::kQuantised) {
    // Units with a short range need larger weights to get past their subnormals.
    const float largest = std::max(kLargestWeight, 64 * Form::Header::Unit::value(1) * Form::kReach);
    const typename Form::Header header = Format::header(block);
    float largest_scaled = 0, largest_min = 0;
    for (int32_t group = 0; group < Form::kWeights / Form::kGroup; ++group) {
      const portable::Scales s = Form::scales(header, group);
      if (!std::isfinite(s.unit) || !std::isfinite(s.min_unit)) return false;
      largest_scaled = std::max(largest_scaled, std::abs(s.unit * s.scale) * Form::kReach);
      largest_min = std::max(largest_min, std::abs(s.min_unit * s.min));
      if (largest_scaled > largest) return false;
    }
    return is_near(largest_scaled, largest, 0.25f) && (!Form::kHasMin || is_near(2 * largest_min, largest, 0.125f));
  } else {
    return is_near(std::abs(Format::value(block)), kLargestWeight, 1.0f / 32);
  }
}

// Random bytes, drawn again until they are plausible, so that a new format needs no code here.
template <class Format>
std::vector<typename Format::Block> make_stock() {
  Random random("blocks");
  std::vector<typename Format::Block> stock(kStockBlocks);
  for (auto& block : stock) {
    do {
      std::array<uint64_t, (sizeof block + 7) / 8> words;
      std::ranges::generate(words, std::ref(random.engine()));
      std::memcpy(&block, words.data(), sizeof block);
    } while (!is_plausible<Format>(block));
  }
  return stock;
}

}  // namespace

Random::Random(std::string_view seed) {
  std::seed_seq sequence(seed.begin(), seed.end());
  engine_.seed(sequence);
}

std::vector<float> Random::uniform(int64_t count, float low, float high) {
  std::vector<float> values(count);
  for (float& value : values) value = uniform(low, high);
  return values;
}

std::vector<int32_t> Random::permutation(int64_t count) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), engine_);
  return order;
}

HostTensor Random::weights(Type type, const Shape& shape) {
  return visit_format(type, [&]<class Format>(Format) {
    static const std::vector<typename Format::Block> stock = make_stock<Format>();
    std::vector<typename Format::Block> blocks(shape.elements() / Format::Form::kWeights);
    for (auto& block : blocks) block = stock[engine_() % kStockBlocks];
    return HostTensor::from(type, shape, std::move(blocks));
  });
}

}  // namespace skerry::check
